# Any change here that affects a score requires a new suite with the next version number.
name: core-1
seed: 1
policies:
  sector-a: "9f973d20e520"
  sector-b: "894b9d7f3ec2"
  shepherd-c: "82b5c7511d95"
  flight-clone: "c2e0e5d4539a"

attribution:
  sector-one-aircraft:
    description: Planted. It heeds only the intruder that is furthest from its exit, by that distance and its speed.
    pilot: sector-b
    planted: {by: distance to exit, heeds: [distance to exit, speed]}
    episodes: 3
    k: 1
  sector-hidden-route:
    description: Planted. It heeds that one intruder, and also the ownship's route number, which no factor changes.
    pilot: sector-b
    planted: {by: distance to exit, heeds: [distance to exit, speed], hidden: ["ownship: route"]}
    episodes: 3
    k: 2
  sector-relu:
    description: Planted. A random ReLU network, with exact gradients from its rules.
    pilot: sector-b
    planted: relu
    without: [sparsity]
    episodes: 3
    k: 2
  sector-trained:
    description: The trained policy sector-b.
    pilot: sector-b
    episodes: 3
    k: 2
  shepherd-relu:
    description: The trained ReLU network shepherd-c, with exact gradients from its rules.
    pilot: shepherd-c
    exact: true
    without: [sparsity, pgi_masked, pgu_masked]
    episodes: 40
    k: 1
  flight-relu:
    description: Planted. A random ReLU network on the pilot's flights, with exact gradients from its rules.
    pilot: pilot
    settings: {scenario: moderate, flap_travel_s: 8}
    planted: relu
    without: [sparsity]
    episodes: 2
    k: 3
  flight-trained:
    description: The elevator of the rules flight-clone, which have no gradient.
    pilot: flight-clone
    settings: {scenario: moderate, flap_travel_s: 8}
    episodes: 2
    k: 3

imitation:
  sector-imitation:
    description: The trained policy sector-a. Flown is aircraft through, of 30.
    teacher: sector-a
    episodes: 20
    flights: 200
  shepherd-imitation:
    description: The trained policy shepherd-c. Flown is the share of successes.
    teacher: shepherd-c
    episodes: 100
    flights: 300
  flight-imitation:
    description: The scripted pilot in moderate weather. Flown is the share of landings.
    teacher: pilot
    settings: {scenario: moderate, flap_travel_s: 8}
    episodes: 3
    flights: 20
