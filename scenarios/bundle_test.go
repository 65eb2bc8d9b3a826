package scenarios

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
)

// bundleTo makes a bundle in a folder, under that folder's key, and returns its path.
func (c tool) bundleTo(dir string, args ...string) string {
	c.t.Helper()
	made, _ := filepath.Glob(dir + "/*.tar.gz")
	path := fmt.Sprintf("%s/%d.tar.gz", dir, len(made))
	c.ok(slices.Concat([]string{"bundle", "--to", path}, args)...)
	return path
}

// bundleFiles unpacks a bundle without the tool's own reader.
func bundleFiles(t testing.TB, path string) map[string]string {
	t.Helper()
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	z, err := gzip.NewReader(bytes.NewReader(data))
	fixtures.Must(t, err)
	files := map[string]string{}
	for archive := tar.NewReader(z); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		fixtures.Must(t, err)
		content, err := io.ReadAll(archive)
		fixtures.Must(t, err)
		files[strings.TrimPrefix(h.Name, "etcd-rescue-bundle/")] = string(content)
	}
}

// gist is some findings without their evidence and commands, which name keys and paths.
func gist(findings []inspect.Finding) string {
	return strings.Join(xslices.Map(findings, func(f inspect.Finding) string {
		return fmt.Sprintln(f.ID, f.Severity, f.Source, f.Summary, f.Risk, f.Consequences, len(f.Evidence), len(f.Next))
	}), "")
}

func asJSON[T any](t testing.TB, value T) string {
	data, err := json.Marshal(value)
	fixtures.Must(t, err)
	return string(data)
}

// sameDiagnosis checks that a bundle gives what its sources give.
func (c tool) sameDiagnosis(path string, sources []string, flags ...string) {
	c.t.Helper()
	onNode := c.run(slices.Concat([]string{"diagnose", "-o", "json"}, sources, flags)...)
	fromBundle := c.expect(onNode.exit, slices.Concat([]string{"diagnose", "-o", "json", path}, flags)...)
	got, want := decode[inspect.Report](fromBundle), decode[inspect.Report](onNode)
	// Each hash stands for some name.
	if !regexp.MustCompile("^" + redact.Hashes.ReplaceAllString(regexp.QuoteMeta(gist(got.Findings)), `.+`) + "$").MatchString(gist(want.Findings)) {
		c.t.Fatalf("the findings with %v:\n got %s\nwant %s", flags, gist(got.Findings), gist(want.Findings))
	}
	if len(sources) == 1 || slices.Contains(flags, "--deep") { // the bundle's joint check is always a deep one
		for i, m := range got.Members {
			if m.Name != nil && redact.Hashes.MatchString(*m.Name) && strings.HasSuffix(c.dir, "snap-missing") { // there, only the db holds the name
				got.Members[i].Name = want.Members[i].Name
			}
		}
		same(c.t, "the members", asJSON(c.t, got.Members), asJSON(c.t, want.Members))
	}
}

// comparisonGist leaves out the names of keys.
func comparisonGist(t testing.TB, c inspect.Comparison) string {
	differences := xslices.Map(c.Differences, func(d inspect.Difference) string { return fmt.Sprint(d.PresentOn, d.On) })
	slices.Sort(differences)
	states := xslices.Map(c.Sources, func(s inspect.Standing) string { return s.State })
	return fmt.Sprintln(asJSON(t, c.Diverged), asJSON(t, c.FirstDivergentIndex), states, differences, gist(c.Findings))
}

func TestBundleOfEveryIncidentGivesTheNodesFindings(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(fixtures.Archive("*"))
	if err != nil || len(archives) < 29 {
		t.Fatalf("found %d incidents: %v", len(archives), err)
	}
	for _, archive := range archives {
		name := strings.TrimSuffix(filepath.Base(archive), ".tar.zst")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fixtures.Incident(t, name)
			var sources []string
			for _, pattern := range []string{"m[0-9]", "*.db*", "*.zip", "*/state.db"} {
				found, _ := filepath.Glob(r.Path(pattern))
				sources = append(sources, xslices.Map(found, func(path string) string { return strings.TrimPrefix(path, r.Dir+"/") })...)
			}
			tool, before := in(t, r.Dir), fixtures.TreeWithTimes(t, r.Dir)
			path := tool.bundleTo(t.TempDir(), sources...)
			same(t, "the files after bundle", fixtures.TreeWithTimes(t, r.Dir), before)
			tool.sameDiagnosis(path, sources)
			tool.sameDiagnosis(path, sources, "--deep")
			for file, content := range bundleFiles(t, path) {
				if strings.Contains(content, "[withheld]") || strings.Contains(content, "/app/") {
					t.Errorf("%s has a key, or a sentence of the tool's own that redaction does not know", file)
				}
			}
		})
	}
}

func TestBundleOfKine(t *testing.T) {
	t.Parallel()
	for _, class := range kineClasses {
		if class.findings == "kine-bloat" { // slow to make, and nothing in it is redacted but prefixes
			continue
		}
		t.Run(class.name, func(t *testing.T) {
			t.Parallel()
			s := newKineScene(t)
			class.breaks(s)
			path := s.bundleTo(t.TempDir(), "state.db")
			s.sameDiagnosis(path, []string{"state.db"})
			if all := fmt.Sprint(bundleFiles(t, path)); strings.Contains(all, "shop") || strings.Contains(all, "/last") {
				t.Errorf("a name is in the bundle: %s", all)
			}
		})
	}
	v, out := newVanishing(t), t.TempDir()
	both, after := v.bundleTo(out, kineBefore, kineAfter), v.bundleTo(out, kineAfter)
	v.sameDiagnosis(after, []string{kineAfter})
	v.compare(exitFound, kineAfter, both)
	v.expect(exitFound, "diagnose", both).says(kineAfter+": The other copy has the vanished rows.", "SOURCE STARTS REVISION")
	v.compare(exitFound, kineAfter, both, v.bundleTo(out, fixtures.Incident(t, "wal-missing").Path("m1")))
	v.expect(exitFailed, "compare", v.bundleTo(out, kineBefore), after).says("fewer than two", "Nothing in the bundles shows whether")
	for _, view := range [][]string{{}, {"wal"}, {"space", "--limit", "3"}} {
		show := func(source string) string {
			return v.ok(slices.Concat([]string{"inspect"}, view, []string{source})...).stdout
		}
		same(t, fmt.Sprint("inspect ", view), show(after), show(kineAfter))
	}
	v.expect(exitFailed, "inspect", "snap", after).says("neither raft snapshots")
	a := &canaries{planted: map[string]string{v.Object.Metadata.UID: "the vanished object's UID"}}
	same(t, "what has escaped", a.escaped(bundleFiles(t, both)), "")

	n := newK3sNode(t)
	n.write("etc/rancher/k3s/config.yaml", "token: another-token\n")
	path := n.bundleTo(out, "--include-key-names")
	n.diagnose("k3s-token", path)
	n.expect(exitUsage, "diagnose", path, "--token-file", "token").says("holds no values")
	if all := fmt.Sprint(bundleFiles(t, path)); strings.Contains(all, "another-token") || strings.Contains(all, k3sPassword) {
		t.Errorf("a token is in the bundle: %s", all)
	}
}

func TestBundleSaysWhatOnlyItsDeepCheckFinds(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.6.18")
	putRow(t, r.Path("m1"), "authRoles", []byte("extra"), []byte("\n\x05extra")) // a role that no entry adds
	tool := in(t, r.Dir)
	path := tool.bundleTo(t.TempDir(), "m1")
	tool.ok("diagnose", path).says("its data is wrong or damaged", "also finds auth-divergence on m1", "diagnose "+path+" --deep")
	if page := bundleFiles(t, path)["report.html"]; !strings.Contains(page, "auth-divergence") {
		t.Errorf("the page lacks the finding: %s", page)
	}
}

func TestBundleShowsDivergence(t *testing.T) {
	t.Parallel()
	tool, out := in(t, fixtures.Incident(t, "diverged-member").Dir), t.TempDir()
	onNode := tool.compare(exitFound, "m3", "m1", "m2", "m3")
	whole := tool.bundleTo(out, "m1", "m2", "m3")
	fromBundle := tool.compare(exitFound, "m3", whole)
	same(t, "the comparison", comparisonGist(t, fromBundle), comparisonGist(t, onNode))
	apart := []string{tool.bundleTo(out, "m1"), tool.bundleTo(out, "m2"), tool.bundleTo(out, "m3")}
	same(t, "the comparison of separate bundles", comparisonGist(t, tool.compare(exitFound, "m3", apart...)), comparisonGist(t, onNode))
	tool.diagnose("member-divergence", apart...)
	tool.compare(exitOK, "", apart[:2]...)
	tool.expect(exitUsage, "compare", apart[0]).says("at least two")
	tool.expect(exitUsage, "compare", apart[0], "m2").says("m2 is not a bundle", "--key")
	tool.expect(exitFailed, "compare", apart[0], tool.bundleTo(t.TempDir(), "m2")).says("not made with the same key")
	tool.compare(exitOK, "", apart[0], tool.bundleTo(t.TempDir(), "m2", "--key", filepath.Join(out, bundle.KeyName)))

	type revealed struct{ Names []struct{ Name string } }
	quoted := strings.Join(xslices.Map(fromBundle.Differences, func(d inspect.Difference) string { return filepath.Base(d.Key) }), ", ")
	reveal := in(t, out).ok("bundle", "reveal", quoted, tool.dir+"/m1", tool.dir+"/m3", "-o", "json")
	names := xslices.Map(decode[revealed](reveal).Names, func(n struct{ Name string }) string { return n.Name })
	slices.Sort(names)
	same(t, "the keys that the hashes stand for", fmt.Sprint(names), fmt.Sprint(xslices.Map(onNode.Differences, func(d inspect.Difference) string { return d.Key })))
	in(t, out).expect(exitFailed, "bundle", "reveal", "anon-0123456789abcdef", tool.dir+"/m1").says("no name in these sources")
	named := tool.compare(exitFound, "m3", tool.bundleTo(out, "m1", "m2", "m3", "--include-key-names"))
	same(t, "the differences, with names", asJSON(t, named.Differences), asJSON(t, onNode.Differences))
}

// Here no member's own files show anything, so only the hashes in the bundles can.
func TestSeparateBundlesFindADifferenceOlderThanTheLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 70, "--snapshot-count=50").Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/old", "an old value", 0))
	c.Write(50).CutSegment()
	early := c.Write(40).Backup()
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Write(40).Client(), c.Ledger.Revision))
	backup := c.Backup()
	c.Stop()
	c.Members[0].Launch()
	c.Members[1].Launch()
	if !c.Members[0].Await(time.Minute) {
		t.Fatal("two members of three have no quorum")
	}
	for i := range 30 {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint("/new", i), "a value", 0))
	}
	c.Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}
	tool, out := in(t, rootOf(c)), t.TempDir()
	m1, m2 := tool.bundleTo(out, "m1"), tool.bundleTo(out, "m2")
	for _, s := range tool.compare(exitOK, "", m1, m2, tool.bundleTo(out, "m3"), tool.bundleTo(out, backup)).Sources {
		same(t, "the state of "+s.Source+", which is at most behind", s.State, "agrees")
	}
	same(t, "a backup that no hash links to a member", tool.compare(exitOK, "", tool.bundleTo(out, early), m1).Sources[0].State, "unconfirmed")
	rot(t, c.Members[2].Dir, "an old value")
	m3 := tool.bundleTo(out, "m3")
	tool.diagnose("", m3, "--deep")
	tool.compare(exitFound, "m3", m1, m2, m3)
	same(t, "who is blamed", finding(t, tool.diagnose("member-divergence", m3, m1, m2), "member-divergence").Source, "m3")
	tool.expect(exitFound, "compare", m3, m1).says("nothing proves which is right", "made apart")
	// A second bundle of one member is no second vote, and its source gets a name of its own.
	if r := tool.compare(exitFound, "", m3, tool.bundleTo(out, "m3"), m1); r.BestSource != nil || r.Sources[0].Source == r.Sources[1].Source {
		t.Errorf("want no best source, and two names: %+v", r)
	}
	tool.diagnose("cluster-id-mismatch", m1, m2, tool.bundleTo(out, fixtures.Incident(t, "healthy-3.6.18").Path("m1")))
}

func TestInspectReadsABundleAsItReadsTheMember(t *testing.T) {
	t.Parallel()
	tool, out := in(t, fixtures.Incident(t, "probe-crashloop").Dir), t.TempDir()
	path := tool.bundleTo(out, "m1", "m3", "--include-key-names")
	for _, view := range [][]string{{}, {"db"}, {"snap"}, {"space"}} {
		show := func(source string) string {
			return tool.ok(slices.Concat([]string{"inspect"}, view, []string{source, "-o", "json"})...).stdout
		}
		same(t, fmt.Sprint("inspect ", view), show(path+"#m3"), show("m3"))
	}
	type entries struct {
		Entries []struct {
			Index, Term, Size int
			Op                string
		}
	}
	for _, filter := range [][]string{{}, {"--index", "400-450", "--op", "alarm-list", "--limit", "5"}} {
		list := func(source string) string {
			return fmt.Sprint(decode[entries](tool.ok(append([]string{"inspect", "wal", source, "-o", "json"}, filter...)...)))
		}
		same(t, "the outline of the WAL", list(path+"#m1"), list("m1"))
	}
}

func TestHTMLHasTheVerdictThenTheCommandThenThePicture(t *testing.T) {
	t.Parallel()
	for incident, phrases := range map[string][]string{
		"wal-bit-flip": {
			"<h1>m1 will not start.", "<pre>etcd-rescue repair m1 --apply", "the WAL spans entries 1 to 1497", `class="gap"`, "not in the WAL: entries 1329<",
			`class="damage"`, "snapshot 1204", "commit 1497", "consistent 1497", "<code>/app/users/", "wal-crc", "offset 522456", "is not redacted",
		},
		"stale-db-purged-wal": {"<h1>m1 will not start.", `class="gap"`, `class="behind"`, "the db lacks entries"},
		"wal-missing":         {"no WAL", "consistent "},
	} {
		r := fixtures.Incident(t, incident)
		in(t, r.Dir).expect(exitFound, "diagnose", "m1", "--html", "page.html").says("m1 will")
		page, err := os.ReadFile(r.Path("page.html"))
		fixtures.Must(t, err)
		for _, phrase := range phrases {
			var found bool
			_, page, found = bytes.Cut(page, []byte(phrase))
			if !found {
				t.Fatalf("the page of %s lacks %q, or has it too early", incident, phrase)
			}
		}
	}
}

func TestBundleOfADiscoveredNode(t *testing.T) {
	t.Parallel()
	died := fixtures.On(t, fixtures.V35, []string{fixtures.Incident(t, "stale-db").Path("m1")}).Members[0]
	died.Launch()
	if died.Await(time.Minute) {
		t.Fatal("etcd started")
	}
	tool, _ := discoveredNode(t, "stale-db", map[string]string{
		"/etc/kubernetes/manifests/etcd.yaml": "apiVersion: v1\nkind: Pod\nmetadata: {name: etcd}\nspec:\n" +
			"  volumes: [{name: d, hostPath: {path: /var/lib/etcd}}]\n" +
			"  containers:\n  - name: etcd\n    image: etcd:3.5.21-0\n    volumeMounts: [{name: d, mountPath: /var/lib/etcd}]\n" +
			"    command: [etcd, --data-dir=/var/lib/etcd, --name=secret-host, --snapshot-count=77, '--initial-advertise-peer-urls=https://10.9.8.7:2380']\n",
		"/var/log/pods/kube-system_etcd-secret-host_1/etcd/4.log": died.Log(),
	})
	out := t.TempDir()
	tool.ok("bundle", "--to", out+"/b").says("will not start", bundle.KeyName+", and do not send it", "Left out values", "at the end of 1 log")
	files := bundleFiles(t, out+"/b")
	var manifest bundle.Manifest
	fixtures.Must(t, json.Unmarshal([]byte(files["manifest.json"]), &manifest))
	same(t, "the number of files listed", len(manifest.Files), len(files)-1)
	for _, f := range manifest.Files {
		same(t, "the checksum of "+f.Name, fmt.Sprintf("%x", sha256.Sum256([]byte(files[f.Name]))), f.SHA256)
	}
	for file, phrase := range map[string]string{
		"logs/1.log": "failed to recover v3 backend from snapshot", "members/1/facts.json": `"snapshot-count": "77"`, "members/1/outline.json": "revision_ranges",
		"members/1/wal.tsv": "\tput\t", "findings.json": "10.9.8.7", "report.html": "db-behind-snapshot",
	} {
		if !strings.Contains(files[file], phrase) {
			t.Errorf("%s lacks %q:\n%s", file, phrase, files[file])
		}
	}
	tool.diagnose("db-behind-snapshot peer-url-changed")
	tool.diagnose("db-behind-snapshot peer-url-changed", out+"/b")

	hidden := tool.bundleTo(out, "--hide-addresses")
	_, address, _ := strings.Cut(finding(t, tool.diagnose("db-behind-snapshot peer-url-changed", hidden), "peer-url-changed").Optional[0], "https")
	machine, _ := os.Hostname()
	for file, content := range bundleFiles(t, hidden) {
		for _, place := range []string{"10.9.8.7", "secret-host", t.Name(), `"` + machine + `"`, `"m1"`} {
			if strings.Contains(content, place) {
				t.Errorf("%s holds %s", file, place)
			}
		}
	}
	tool.ok("bundle", "reveal", address, "--key", filepath.Join(out, bundle.KeyName)).says("10.9.8.7")

	tied := tool.bundleTo(out, "--log", died.LogFile(), "--etcd-version", "3.4")
	tool.expect(exitFound, "diagnose", tied).says("this explains the last fatal line", "failed to recover v3 backend", "etcd 3.4 dies")
}

func TestBundleOverSSHGoesOnWithoutADeadHost(t *testing.T) {
	t.Parallel()
	r, out := fixtures.Incident(t, "diverged-member"), t.TempDir()
	ssh := filepath.Join(out, "ssh")
	const sshWithADeadHost = `#!/bin/sh
case "$*" in *dead*) echo No route to host >&2; exit 255;; esac
for last; do :; done
exec sh -c "$last"
`
	fixtures.Must(t, os.WriteFile(ssh, []byte(sshWithADeadHost), 0o700))
	tool, reach := in(t, r.Dir), "--ssh-command="+ssh+" -o Password=hunter2"
	path := tool.bundleTo(out, "m1", "ssh://bobby@dead/var/lib/etcd", "ssh://bobby@cp3"+r.Path("m3"), "absent", reach)
	tool.compare(exitFound, "ssh://cp3"+r.Path("m3"), path)
	tool.expect(exitFound, "diagnose", "ssh://cp1"+path, reach).
		says("ssh://dead/var/lib/etcd could not be read", "absent does not exist", "member-divergence")
	tool.expect(exitFailed, "hashkv", "ssh://cp1"+path, reach).says("is a support bundle")
	files := bundleFiles(t, path)
	same(t, "the outline of a remote WAL", files["members/2/wal.tsv"], bundleFiles(t, tool.bundleTo(out, "m3"))["members/1/wal.tsv"])
	for file, content := range files {
		if strings.Contains(content, "bobby") || strings.Contains(content, "hunter2") {
			t.Errorf("%s holds the SSH user or command", file)
		}
	}
	tool.expect(exitFailed, "bundle", "absent", "--to", out+"/none").says("absent does not exist")
}

func TestBundleLeavesNothingHalfWritten(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	for fault, source := range map[string]string{
		"fail %d": "good.db.gz", "interrupt %d": "good.db.gz", "kill %d": "good.db.gz", "fail %d read": "good.db",
	} {
		t.Run(strings.ReplaceAll(fault, " %d", ""), func(t *testing.T) {
			t.Parallel()
			for step := 1; ; step++ {
				out, scratch := t.TempDir(), t.TempDir()
				tool := in(t, r.Dir)
				o := tool.with(faultVariable+"="+fmt.Sprintf(fault, step)).run("bundle", source, "--to", out+"/b", "--scratch-dir", scratch)
				left, _ := filepath.Glob(out + "/*")
				inScratch, _ := os.ReadDir(scratch)
				switch left := strings.Join(xslices.Map(left, filepath.Base), " "); {
				case len(inScratch) > 0:
					t.Fatalf("%v is left in scratch space by %s", inScratch, o)
				case left == "b "+bundle.KeyName && (o.exit == exitOK || fault == "kill %d"):
					tool.diagnose("", out+"/b")
				case left == bundle.KeyName && fault == "kill %d": // the next run takes it
					tool.bundleTo(out, source)
				case left != "" || o.exit == exitOK:
					t.Fatalf("%q is left by %s", left, o)
				case strings.HasPrefix(fault, "fail"):
					o.says("input/output error")
				case strings.HasPrefix(fault, "interrupt"):
					same(t, "the exit code", o.exit, exitInterrupted)
				}
				if !strings.Contains(o.stderr, faultMark) {
					same(t, "whether there were steps to fail at", step > 4, true)
					return
				}
			}
		})
	}
}
