package loaders

// UseLeanLoaders makes the checks of files that do not fit in memory, whatever their size.
func UseLeanLoaders() { alwaysLean = true }
