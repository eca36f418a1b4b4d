description: The competition's distribution. Every episode has a new sector, new restricted areas and new flights.
