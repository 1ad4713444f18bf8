"""Numbers are written as in stored sentences, rows and SQL, and as SVG and CSS need them."""

DECIMAL_SEPARATOR = "."
THOUSAND_SEPARATOR = ","
