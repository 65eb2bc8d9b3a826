package facts

// suspect reports whether a db whose structure is sound gives cause to check it by replay. Keys without their lease are
// what an out-of-date page of the lease bucket leaves.
func (d *DB) suspect() bool { return d.AtOdds || d.Keys != nil && d.Keys.Orphans > 0 }
