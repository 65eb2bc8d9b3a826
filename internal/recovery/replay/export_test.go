package replay

// AlwaysUseApplier sends plain writes through etcd's applier too.
func (m *Machine) AlwaysUseApplier() { m.alwaysApplier = true }
