# For any mix of text, images, arrays and table columns. It downloads nothing.
{}
