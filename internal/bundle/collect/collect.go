// Package collect gathers what goes into a support bundle, from each source's own host, and redacts it.
package collect

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Collection is the raw material of a bundle. Nothing in it is safe to send.
type Collection struct {
	Sites  []*session.Site
	Survey facts.Survey
	Joint  bundle.Joint
	Given  bundle.Given

	outlines []outline
	logs     []bundle.Log
	failures []failure
}

// failure is a part of the job that could not be done, and without which the bundle is still of use.
type failure struct {
	source, what string
	err          error
}

// Options says what to gather.
type Options struct {
	// Logs are files on this machine. Without any, each source's log is looked for on its own host.
	Logs []string
	// KeyNames also fetches the name of every key, for Redact to learn.
	KeyNames bool
}

// Gather examines every source that can be read. It fails only if none can.
func Gather(ctx context.Context, s *session.Session, names []string, opts Options) (*Collection, error) {
	c := &Collection{}
	if err := c.readLogs(opts.Logs); err != nil {
		return nil, err
	}
	roll, err := s.Reach(ctx, names)
	if err != nil {
		return nil, err
	}
	for _, site := range roll.Sites() {
		if site.IsBundle {
			return nil, site.LacksData()
		}
	}
	if roll, err = s.TakeNewest(ctx, roll); err != nil {
		return nil, err
	}
	check := session.Check{ReadOptions: source.Whole, Verify: session.VerifyAlways, Kubernetes: true, Ask: true}
	if err := s.ExamineRoll(ctx, roll, check); err != nil {
		return nil, err
	}
	c.Sites, c.Survey.Members = roll.Examined()
	for _, n := range roll {
		if n.Err != nil {
			c.failures = append(c.failures, failure{n.Name, "could not be read, and is not in the bundle", n.Err})
			progress.Note(ctx, n.Name+" is left out: "+n.Err.Error())
		}
	}
	return c, c.outline(ctx, s, opts)
}

// NotJoined records that the sources could not be held against each other.
func (c *Collection) NotJoined(err error) {
	c.failures = append(c.failures, failure{c.Sites[0].Name, "and the other sources could not be compared, so a divergence would not show", err})
}

// Redact makes the bundle.
func (c *Collection) Redact(key redact.Key, scope redact.Scope) (*bundle.Bundle, *redact.Redactor) {
	r := redact.New(key, scope)
	c.teach(r)
	machine, _ := os.Hostname() // a bundle does without it
	b := &bundle.Bundle{Manifest: bundle.Manifest{
		Created: time.Now().UTC().Truncate(time.Second), Host: r.Host(machine), KeyID: key.ID(),
		Scope: scope, LeftOut: leftOut(scope), Caveats: []string{},
		Given: bundle.Given{EtcdVersion: c.Given.EtcdVersion, Quota: c.Given.Quota},
	}}
	caveat := func(format string, args ...any) {
		if line := fmt.Sprintf(format, args...); !slices.Contains(b.Manifest.Caveats, line) {
			b.Manifest.Caveats = append(b.Manifest.Caveats, line)
		}
	}
	for _, f := range c.failures {
		caveat("%s %s: %s.", r.Source(f.source), f.what, r.Failure(f.err.Error()))
	}
	names := map[string]int{}
	for i, m := range c.Survey.Members {
		o, whole := c.outlines[i], *m
		whole.Dir = cmp.Or(o.Dir, m.Dir) // a relative path would be taken from the reader's own folder
		safe := redact.Copy(r, &whole)
		if names[safe.Name]++; names[safe.Name] > 1 {
			continue // the same place, reached as another user
		}
		trim(safe, caveat)
		if o.Skipped > 0 {
			caveat("The outline of the WAL of %s lacks its %d oldest entries.", safe.Name, o.Skipped)
		}
		b.Members = append(b.Members, bundle.Member{Facts: safe, Outline: redact.Copy(r, o.Outline), WAL: o.WAL})
		if o.Log.Origin != "" {
			b.Logs = append(b.Logs, bundle.Log{Origin: r.Source(o.Log.Origin) + ", the log of " + safe.Name, Lines: r.Log(o.Log.Lines)})
		}
	}
	b.Joint = redact.Copy(r, c.Joint)
	trimProof(b.Joint.Proof, caveat)
	trimVerdicts(b.Joint.Levelled, caveat)
	for _, log := range c.logs {
		b.Logs = append(b.Logs, bundle.Log{Origin: r.Source(log.Origin), Lines: r.Log(log.Lines)})
	}
	b.Manifest.Given.Logs = redact.Copy(r, c.Given.Logs)
	return b, r
}

// teach tells the redactor which names are what they seem to be.
func (c *Collection) teach(r *redact.Redactor) {
	for _, f := range c.failures {
		r.AddSource(f.source)
	}
	for i, m := range c.Survey.Members {
		r.AddSource(m.Name)
		r.Vouch(c.outlines[i].Published...)
		for _, name := range c.outlines[i].CustomTypes {
			r.AddCustomType(name)
		}
		for _, snap := range m.Snaps {
			r.Vouch(snap.Membership.Members...)
		}
		if m.Live != nil {
			r.Vouch(m.Live.Members...)
		}
		if m.Node != nil {
			r.Vouch(etcd.Member{Name: m.Node.Name, PeerURLs: m.Node.PeerURLs, ClientURLs: m.Node.ClientURLs})
		}
		if m.DB != nil && m.DB.Checksum == source.GoodChecksum && m.DB.Sound() {
			r.Vouch(m.DB.Membership.Members...)
		}
	}
	for _, o := range c.outlines {
		for _, key := range o.Keys {
			r.Learn(key)
		}
	}
}

func leftOut(scope redact.Scope) []string {
	list := []string{
		"values, and all that is read from them", "user and role names, password hashes, tokens and private keys", "the bytes of damaged regions",
		"log lines, log fields, flags and file names that are not known to be etcd's own",
	}
	if !scope.KeyNames {
		list = append(list, "the names of keys, objects and namespaces, for which keyed hashes stand")
	}
	if scope.HideAddresses {
		list = append(list, "host names, addresses, member names and paths, for which keyed hashes stand")
	}
	return list
}
