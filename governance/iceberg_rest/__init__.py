"""The Iceberg REST catalog that engines see: governed names in front of the technical catalog."""
