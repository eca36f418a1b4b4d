"""What the HTML pages share: a loopback-only server, the base template, and scenes as JSON for `map.js`."""
