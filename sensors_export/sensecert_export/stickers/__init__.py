"""Training the network that reads masked images, on which a certificate against stickers rests."""
