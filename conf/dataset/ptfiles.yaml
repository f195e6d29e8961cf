# One ID.pt or ID.npy for each sample.
labels: null     # a JSON object or a CSV of ID to label; by default the one in or beside the folder
partition: null  # a JSON object with the IDs under train, validation and test
