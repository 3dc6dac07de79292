"""The operations of an API that has an OpenAPI description, as tools."""
