"""Image files: folders, lists and manifests; decoding, the store and augmentation."""
