"""Plans for engines without Python. docs/native-engines.md has the formats."""
