# Images as validation sees them.
{}
