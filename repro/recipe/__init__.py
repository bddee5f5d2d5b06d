"""From TOML to frozen, validated settings."""
