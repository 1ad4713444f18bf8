"""The Iceberg REST API that engines use: governed names in front of the technical catalog."""
