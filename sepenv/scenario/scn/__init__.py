"""The reader of BlueSky `.scn` scenarios."""
