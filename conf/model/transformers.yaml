# Encoders of text and images, from Hugging Face or a folder. Needs the extra transformers.
name: auto  # auto: DINOv2 for images; for text MiniLM, in English or for any language
text_name: null  # the text encoder, where model.name is the one for images
pretrained: true
ngrams: ${model.freeze}  # whether a text's n-grams count too, beside its encoder
pooling: auto  # mean, cls, max or last; auto is a sentence encoder's own, or else mean
pairs: auto  # two texts pass together or apart; auto is together unless the encoder stays frozen
channel_order: auto  # rgb or bgr, as the model's image processor gives them
architecture: null  # filled in from the image model's config.json, so that the run needs no hub later
text_architecture: null  # the same for the text encoder
