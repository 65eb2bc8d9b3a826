package inspect

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/collect"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// BundleOptions says what goes into a support bundle.
type BundleOptions struct {
	Access Access
	// Key is the secret under which names are hashed. It must be random, and stay with the operator.
	Key [32]byte
	// IncludeKeyNames keeps the names of keys and objects. HideAddresses hashes hosts, member names and paths too.
	IncludeKeyNames, HideAddresses bool
	// EtcdVersion and QuotaBackendBytes are as in Options, and are the defaults for a diagnosis of the bundle.
	EtcdVersion       string
	QuotaBackendBytes int64
	// LogFiles are etcd logs on this machine. Without any, each source's log is looked for on its own host.
	LogFiles []string
	// Release names the program that makes the bundle, for its manifest.
	Release string
}

// Bundle is a redacted archive for support, which Diagnose and Compare take as a source. docs/bundle.md describes it.
type Bundle struct {
	// Archive is the content of the .tar.gz file.
	Archive []byte
	// Manifest lists what the archive holds and what it leaves out.
	Manifest bundle.Manifest
	// Report is the deep diagnosis in it.
	Report *Report
}

// MakeBundle makes a bundle of the sources. One that cannot be read is left out, and the manifest says so.
func MakeBundle(ctx context.Context, sources []string, opts BundleOptions) (*Bundle, error) {
	b, err := makeBundle(ctx, sources, opts)
	return b, Explain(err, opts.Access)
}

func makeBundle(ctx context.Context, sources []string, opts BundleOptions) (*Bundle, error) {
	if opts.Key == [32]byte{} {
		return nil, errs.Usagef("a bundle needs a random key")
	}
	c, err := gather(ctx, sources, opts, false)
	if err != nil {
		return nil, err
	}
	b, _ := c.Redact(opts.Key, redact.Scope{KeyNames: opts.IncludeKeyNames, HideAddresses: opts.HideAddresses})
	b.Manifest.Release = opts.Release
	r := diagnoseForOthers(b, opts.Access)
	onNode := newReport(surveyToDiagnose(c.Survey), c.Given, shell.Remote{})
	if ids := findingIDs(onNode); !slices.Equal(ids, findingIDs(r)) {
		b.Manifest.Caveats = append(b.Manifest.Caveats,
			fmt.Sprintf("Redaction has changed the findings. On the node they are: %s.", prose.List(append(ids, "no others"), 50)))
		r.Caveats = b.Manifest.Caveats
	}
	var document, page, archive bytes.Buffer
	if err := jsonout.Write(&document, r); err != nil {
		return nil, err
	}
	if err := r.WriteHTML(&page); err != nil {
		return nil, err
	}
	findings := bundle.Findings{JSON: document.Bytes(), HTML: page.Bytes(), Plans: report.RepairPlans(r.cases)}
	if err := b.Write(&archive, findings); err != nil {
		return nil, err
	}
	// A bundle that its reader would refuse must fail here, and not days later.
	if _, err := bundle.Read(ctx, "of these sources", bytes.NewReader(archive.Bytes())); err != nil {
		return nil, errs.New("%s", err.Error()).Because("Make a bundle of each source, with one key.")
	}
	return &Bundle{archive.Bytes(), b.Manifest, r}, nil
}

// diagnoseForOthers keeps the operator's --ssh-command, which may hold a user or a password, out of the advice.
func diagnoseForOthers(b *bundle.Bundle, access Access) *Report {
	return diagnoseBundle(b, b.Manifest.Given, shell.Remote{Sudo: access.Sudo})
}

func findingIDs(r *Report) []string {
	return xslices.Map(r.Findings, func(f Finding) string { return f.ID })
}

func gather(ctx context.Context, sources []string, opts BundleOptions, keyNames bool) (*collect.Collection, error) {
	given, err := Options{EtcdVersion: opts.EtcdVersion, QuotaBackendBytes: opts.QuotaBackendBytes}.given()
	if err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	c, err := collect.Gather(ctx, s, sources, collect.Options{Logs: opts.LogFiles, KeyNames: keyNames})
	if err != nil {
		return nil, err
	}
	c.Given.EtcdVersion, c.Given.Quota = given.EtcdVersion, given.Quota
	c.Joint, err = join(ctx, s, c.Sites, c.Survey.Members)
	if err != nil && ctx.Err() == nil {
		progress.Note(ctx, "The sources are not compared: "+err.Error())
		c.NotJoined(err)
	}
	c.Survey.Joint = c.Joint.Proof
	return c, ctx.Err()
}

// Reveal finds the names that a bundle's keyed hashes stand for, among those that the sources still hold. A hash that
// is not found is not in the result.
func Reveal(ctx context.Context, hashes, sources []string, opts BundleOptions) (map[string]string, error) {
	c, err := gather(ctx, sources, opts, true)
	if err != nil {
		return nil, Explain(err, opts.Access)
	}
	names := map[string]string{}
	for _, scope := range []redact.Scope{{}, {HideAddresses: true}} {
		_, r := c.Redact(opts.Key, scope)
		for _, hash := range hashes {
			if name, ok := r.Originals[hash]; ok {
				names[hash] = name
			}
		}
		if len(names) == len(hashes) {
			break
		}
	}
	return names, nil
}
