package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// containerRules judge how Docker keeps a member.
var containerRules = []Rule{{
	ID: "data-in-container", Live: true,
	Doc: "The data dir is in no volume that outlives its container, so `docker rm` or `docker compose down` deletes it, with any kept " +
		"originals. It is `info`, unless the container was started with `--rm`, which deletes the data as soon as it stops.",
	Fix: "Save a snapshot, and restore it on a named volume.",
	Run: func(c *Case) *Problem {
		d := c.Node.Container()
		if d == nil || d.Loses == distro.Nothing {
			return nil
		}
		p := &Problem{
			Severity: Info,
			Summary:  fmt.Sprintf("Removing container %s would delete its data.", d.Name),
			Evidence: []string{fmt.Sprintf("%s is in %s", d.DataDir, d.Loses)},
		}
		if d.DiesWithData() {
			p.Severity, p.Summary = Warning, fmt.Sprintf("Container %s was started with --rm, so stopping it would delete its data.", d.Name)
			p.Risk, p.WayOut = "All its keys, if it stops or crashes.", advice.KeepData(c.Source)
		}
		return p
	},
}}
