# An image model from Hugging Face or a folder, by model.name. Needs the extra transformers.
name: facebook/dinov2-small
pretrained: true
architecture: null  # filled in from the model's config.json, so that the run needs no hub later
channel_order: auto  # rgb or bgr, as the model's image processor gives them
text_name: sentence-transformers/all-MiniLM-L6-v2
ngrams: ${model.freeze}
