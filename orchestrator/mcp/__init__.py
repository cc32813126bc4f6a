"""The MCP door: tools over stdio or HTTP. The only package that imports the SDK."""
