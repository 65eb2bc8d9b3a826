package apply

import "sync"

// unsynced holds the files that have been staged on this host, until sealing waits for them.
var unsynced = pendingSyncs{of: map[ref][]func() error{}}

type pendingSyncs struct {
	sync.Mutex
	of map[ref][]func() error
}

func (p *pendingSyncs) add(job ref, synced func() error) {
	p.Lock()
	defer p.Unlock()
	p.of[job] = append(p.of[job], synced)
}

// wait returns once all of a job's files are on the disk, or have failed to get there.
func (p *pendingSyncs) wait(job ref) (err error) {
	p.Lock()
	all := p.of[job]
	delete(p.of, job)
	p.Unlock()
	for _, synced := range all {
		if failed := synced(); err == nil {
			err = failed
		}
	}
	return err
}
