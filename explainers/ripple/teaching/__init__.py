"""The interactive session and web page of `cavok teach`."""
