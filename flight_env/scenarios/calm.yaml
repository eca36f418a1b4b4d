description: Still air, and the same start every time.
