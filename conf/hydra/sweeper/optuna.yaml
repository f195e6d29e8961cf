_target_: hydra_plugins.feedline_optuna.sweeper.OptunaSweeper
n_trials: 20
n_jobs: 1    # trials that are handed to the launcher together
seed: 0
prune: true
keep: 0.25   # a trial goes on while it is among this best share of the finished ones
