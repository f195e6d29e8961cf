recipe: usual          # what auto means unless samples have text or are mixed; finetune: 10 epochs, batches of 16, a rate of 2e-3
max_epochs: auto       # auto: 4 to 40, more for fewer samples
max_steps: null
max_time: null         # seconds, or such as 90s, 20m, 2h
steps_per_epoch: null  # ends an epoch early; an endless source needs it
val_every: null        # steps; each epoch ends with a validation too
checkpoint_every: null # steps; each validation writes one too
checkpoint_minutes: 5
log_every: 50          # steps
accumulate: 1          # batches for each optimiser step
micro_batch_size: null # the most samples that pass through the model at once, to save memory
clip_grad_norm: null
early_stopping: auto   # validations without a better score before the run ends; auto: for tables
refit: false           # then trains again on all rows, for the length that validation chose
loss: null             # module:callable; by default the task's
label_smoothing: 0
dice: auto             # for masks, the weight of a Dice loss beside the cross-entropy; auto: the model's choice, or 0
balance: none          # for rare classes: weights, sampling
average_weights: auto  # the decay of a moving average of the weights, such as 0.99; 0 is none
refresh_batch_norm: 500 # up to this step, each validation first measures BatchNorm's statistics anew
calibrate: auto        # fits the probabilities to the validation samples; auto: for tables, text and mixed samples
threshold: null        # the probability from which a sample is positive, or in training a metric to choose it by
metrics: []            # built-in names or module:callable, beside the task's own
score_masks_at: original # the size at which masks are scored: original, or model
monitor: null          # chooses the best epoch; by default log_loss where auto calibrates, else the task's first metric
monitor_mode: auto     # auto, min, max
device: auto           # auto, cpu, mps, cuda, cuda:1, ...
devices: 1             # local processes
precision: auto        # auto, fp32, bf16, fp16
threads: auto          # auto: this process's share of the cores, or 1 for a small table
compile: false         # torch.compile; on a GPU, with CUDA graphs
deterministic: false   # repeatable results on a GPU
histograms: false      # of the weights, in TensorBoard
profile: false         # writes trace.json, of ten early steps
