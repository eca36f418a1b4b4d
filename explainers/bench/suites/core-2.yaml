# Any change here that affects a score requires a new suite with the next version number.
name: core-2
seed: 2
policies:
  sector-a: "9f973d20e520"
  sector-b: "894b9d7f3ec2"
  shepherd-c: "82b5c7511d95"

causes:
  sector-trained:
    description: The trained network sector-b. The cause is the one aircraft without which the action changes.
    policy: sector-b
    twin: 14
    episodes: 60
    samples: 200
  sector-synthetic:
    description: A random ReLU network in the episodes of sector-b. The cause is again one aircraft.
    policy: sector-b
    synthetic: true
    twin: 11
    episodes: 60
    samples: 400
  shepherd-trained:
    description: The trained network shepherd-c. The cause is the dog or the flock, whichever changes the action more often when it is resampled.
    policy: shepherd-c
    twin: 8
    episodes: 200
    samples: 200

surrogates:
  sector-imitation:
    description: The trained network sector-a. Flown is the number of aircraft that exit, of 30.
    teacher: sector-a
    episodes: 20
    flights: 100
  shepherd-imitation:
    description: The trained network shepherd-c. Flown is the fraction of successes.
    teacher: shepherd-c
    episodes: 100
    flights: 200

counterfactuals:
  sector-counterfactuals:
    description: The trained network sector-b. The factors are the position and speed of six aircraft.
    policy: sector-b
    episodes: 60
  shepherd-counterfactuals:
    description: The trained network shepherd-c. The factors are the positions of the dog and of the flock.
    policy: shepherd-c
    episodes: 100

steps:
  sector-steps:
    description: The trained network sector-a. From each step, one aircraft takes another action for one minute.
    policy: sector-a
    episodes: 60
  shepherd-steps:
    description: The trained network shepherd-c. From each step, the dog takes another action for five steps.
    policy: shepherd-c
    episodes: 200
    samples: 200

agents:
  sector-agents:
    description: The trained network sector-b. Each of four aircraft in turn holds its speed for eight minutes.
    policy: sector-b
    episodes: 60
    samples: 200
