"""Plans for engines without Python. as_json.py describes the format of plan.json."""
