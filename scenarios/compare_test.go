package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
)

// compare checks that exactly these sources are called diverged.
func (c tool) compare(exit int, diverged string, args ...string) inspect.Comparison {
	c.t.Helper()
	o := c.expect(exit, slices.Concat([]string{"compare", "-o", "json"}, args)...)
	r := decode[inspect.Comparison](o)
	if strings.Join(r.Diverged, " ") != diverged || r.BestSource != nil && slices.Contains(r.Diverged, *r.BestSource) {
		c.t.Fatalf("want %q diverged, and another best, from %s", diverged, o)
	}
	return r
}

func TestCompareNamesTheDivergedMember(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "diverged-member")
	var truth struct {
		Skipped [2]uint64 `json:"skipped_indices"`
		Extra   int       `json:"keys_only_on_diverged"`
		Missing int       `json:"keys_missing_on_diverged"`
	}
	fixtures.Truth(r, &truth)
	tool := in(t, r.Dir)
	// A copy of the wrong member makes it the majority, which replay overrules.
	fixtures.CopyTo(t, r.Path("m3"), r.Path("twin"))
	tool.compare(exitFound, "m3 twin", "m3", "twin", "m1")
	for _, sources := range [][]string{{"m1", "m2", "m3"}, {"m3", "m2"}} {
		c := tool.compare(exitFound, "m3", sources...)
		if at := *c.FirstDivergentIndex; at < truth.Skipped[0] || at > truth.Skipped[1] {
			t.Errorf("index %d is not among the skipped %v", at, truth.Skipped)
		}
		extra, missing := 0, 0
		for _, d := range c.Differences {
			_, acknowledged := r.Acknowledged[d.Key]
			same(t, "whether m2 has "+d.Key, slices.Contains(d.PresentOn, "m2"), acknowledged)
			if !acknowledged {
				extra++
			} else if !slices.Contains(d.PresentOn, "m3") {
				missing++
			}
		}
		same(t, "the extra and missing keys", fmt.Sprint(extra, missing), fmt.Sprint(truth.Extra, truth.Missing))
	}
	tool.expect(exitFound, "compare", "m1", "m3").
		says("m3 has diverged, as shown by replaying the log", "/app/users/ missing on m3", "repair m3")
	tool.compare(exitOK, "", "m1", "m2")
	tool.expect(exitUsage, "compare", "m1")
	tool.expect(exitUsage, "compare", "m1", "m1")

	// What only the wrong member wrote was never a version.
	for _, d := range tool.compare(exitFound, "m3", "m1", "m3").Differences[:5] {
		revisions := func(sources ...string) (all []string) {
			o := tool.ok(slices.Concat([]string{"history", "-o", "json"}, sources, []string{d.Key})...)
			for _, v := range decode[inspect.KeyHistory](o).Versions {
				all = append(all, fmt.Sprint(*v.Revision, v.Deleted, string(v.Value)))
			}
			return all
		}
		same(t, "the history of "+d.Key, fmt.Sprint(revisions("m3", "m1")), fmt.Sprint(revisions("m1")))
	}
}

func TestCompareDoesNotCallBehindDiverged(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 60).Start().Write(100)
	_, err := c.Client().RoleAdd(t.Context(), "reader")
	fixtures.Must(t, err)
	backup := c.Write(5).Backup()
	c.Stop()
	c.Members[0].Launch()
	c.Members[1].Launch()
	if !c.Members[0].Await(time.Minute) {
		t.Fatal("two members of three have no quorum")
	}
	later := c.Write(200).Backup()
	c.Write(20).Kill()
	tool := in(t, rootOf(c))
	r := tool.compare(exitOK, "", "m3", backup, "m1", "m2")
	if *r.BestSource == "m3" || *r.BestSource == backup || len(r.Differences) > 0 || r.FirstDivergentIndex != nil {
		t.Errorf("want m1 or m2 as the best, and no difference: %+v", r)
	}
	same(t, "a backup that no log links to a later one", tool.compare(exitOK, "", backup, later).Sources[0].State, "unconfirmed")

	ssh := localSSH(t)
	sound := fixtures.Copy(t, fixtures.DB(c.Members[2].Dir))
	for bucket, part := range map[string]string{"lease": "lease", "authRoles": "auth"} {
		fixtures.CopyTo(t, sound, fixtures.DB(c.Members[2].Dir))
		fixtures.EditDB(t, fixtures.DB(c.Members[2].Dir), func(tx *bbolt.Tx) error {
			key, _ := tx.Bucket([]byte(bucket)).Cursor().First()
			return tx.Bucket([]byte(bucket)).Delete(key)
		})
		if parts := tool.compare(exitFound, "m3", "m3", "m1").Sources[0].Parts; len(parts) != 1 || !strings.Contains(parts[0], part) {
			t.Errorf("without a row of %s, m3 differs in %q", bucket, parts)
		}
	}
	remote := "ssh://node3" + c.Members[2].Dir
	tool.compare(exitFound, remote, remote, "m1", "--ssh-command", ssh)
	tool.ok("deletions", "ssh://node1"+c.Members[0].Dir, "--ssh-command", ssh).says("Likely cause")
}

func TestCompareWithAPurgedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 3, 61, "--snapshot-count=50").Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/old", "an old value", 0))
	c.Write(50).CutSegment()
	skipEntries(t, c.Write(60), c.Members[2])
	c.Start()
	c.Members[2].Await(time.Minute)
	want := c.Ledger.Keys.Diff(c.Members[2].Served())
	c.Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}
	tool := in(t, rootOf(c))
	same(t, "the number of keys that real etcd serves differently", len(tool.compare(exitFound, "m3", "m3", "m1").Differences), len(want))

	// This difference is older than the log.
	fixtures.CopyTo(t, c.Members[0].Dir, filepath.Join(tool.dir, "odd"))
	rot(t, filepath.Join(tool.dir, "odd"), "an old value")
	if r := tool.compare(exitFound, "", "odd", "m2"); r.BestSource != nil || len(r.Differences) != 1 || r.Differences[0].Key != "/old" {
		t.Errorf("want no best source, and /old as the difference: %+v", r)
	}
	tool.expect(exitFound, "compare", "odd", "m2").says("nothing proves which is right", "--trust")
	tool.refuses("history", "odd", "m2", "/old").says("--trust")
	tool.ok("history", "odd", "m2", "/old", "--trust", "m2").says("an old value")
	tool.compare(exitFound, "odd", "odd", "m2", "m1")
	tool.expect(exitFound, "compare", "odd", "m2", "m1").says("a vote and not a proof")
}

func TestASourceFromBeforeADifferenceHasNoVoteOnIt(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 64, "--snapshot-count=50").Start().Write(40)
	before := c.Backup()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/old", "an old value", 0))
	after := c.Write(20).Backup()
	skipEntries(t, c.Write(20), c.Members[2])
	c.CutSegment()
	c.Write(120).Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}
	tool := in(t, rootOf(c))
	fixtures.CopyTo(t, c.Members[0].Dir, filepath.Join(tool.dir, "odd"))
	rot(t, filepath.Join(tool.dir, "odd"), "an old value")
	for _, wrong := range []string{"odd", "m3"} {
		for _, pair := range [][]string{{wrong, "m2"}, {"m2", wrong}} {
			if r := tool.compare(exitFound, "", append(pair, before)...); r.BestSource != nil {
				t.Errorf("of %s, %s is called the best", pair, *r.BestSource)
			}
			tool.refuses(slices.Concat([]string{"export", before}, pair, []string{"--to", "out.db", "--accept-data-loss"})...).says("--trust")
			tool.compare(exitFound, wrong, append(pair, before, "m1")...)
		}
	}
	// A backup from after it may be of either member, and has no vote either.
	tool.compare(exitFound, "", "odd", "m2", after)
	tool.compare(exitFound, "", "m2", "odd", after)
}

func TestCompareFindsWhereTwoLogsPart(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 62).Start().Write(30)
	c.Stop()
	fork := fixtures.ConsistentIndex(t, fixtures.DB(c.Members[0].Dir))
	other := fixtures.On(t, c.Version, []string{fixtures.Copy(t, c.Members[0].Dir)})
	other.Ledger = fixtures.NewCluster(t, c.Version, 0, 63).Ledger
	for _, side := range []*fixtures.Cluster{c, other} {
		fixtures.Must(t, side.Ledger.Put(t.Context(), side.Start().Client(), "/side", side.Members[0].Dir, 0))
		if side == other {
			list, err := side.Write(5).Client().MemberList(t.Context())
			fixtures.Must(t, err)
			_, err = side.Client().MemberUpdate(t.Context(), list.Members[0].ID, []string{fixtures.FreeURL(t)})
			fixtures.Must(t, err)
		}
		side.Stop()
	}
	// The members too are those of the history that is trusted, though the other is ahead.
	in(t, rootOf(c)).ok("restore", "m1", "--from", "m1", "--from", other.Members[0].Dir, "--trust", "m1").says(c.Members[0].PeerURL)
	r := in(t, rootOf(c)).compare(exitFound, "", "m1", other.Members[0].Dir)
	if r.BestSource != nil || r.FirstDivergentIndex == nil || *r.FirstDivergentIndex <= fork {
		t.Errorf("want no best source, and a fork after index %d: %+v", fork, r)
	}
}

// localSSH stands in for ssh, and runs the remote command on this machine.
func localSSH(t *testing.T) string {
	ssh := filepath.Join(t.TempDir(), "ssh")
	fixtures.Must(t, os.WriteFile(ssh, []byte("#!/bin/sh\nfor last; do :; done\nexec sh -c \"$last\"\n"), 0o700))
	return ssh
}
