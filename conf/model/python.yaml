# Your own nn.Module: model.factory=module:Class.
factory: null
