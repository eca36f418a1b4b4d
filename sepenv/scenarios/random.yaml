description: Each copy draws its own routes, with crossings, bends and merges.
random: {least_routes: 2, most_routes: 5}
