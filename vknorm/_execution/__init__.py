"""The one executor: it binds, queues, records and replays plans, whatever they compute."""
