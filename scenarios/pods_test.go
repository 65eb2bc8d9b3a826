package scenarios

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/repair"
)

const wholeSet = "k8s://db/etcd"

// podScene is an operator, whose kubectl is the stand-in, before a StatefulSet of three that has taken some writes.
type podScene struct {
	*fixtures.Kube
	tool
}

func newPodScene(t *testing.T, version string) podScene {
	k := fixtures.NewKube(t, version, 3, program(t)).Write(0, 30)
	k.Judge()
	path := strings.Join([]string{filepath.Dir(k.Kubectl), programDir, os.Getenv("PATH")}, ":")
	return podScene{k, in(t, t.TempDir()).with("PATH=" + path)}
}

// quickly spares a command the upload to each helper pod.
func quickly(args ...string) []string {
	return slices.Concat(args, []string{"--helper-image", fixtures.OwnImage})
}

var restoreSet = quickly("restore", wholeSet, "--manage-services", "--apply")

// asFound is a cluster in which a command has left nothing.
var asFound = fixtures.KubeState{Replicas: 3}

func (s podScene) volumes() string {
	return fixtures.Tree(s.t, filepath.Dir(s.Members[0].Dir), filepath.Dir(s.Members[1].Dir), filepath.Dir(s.Members[2].Dir))
}

// crash leaves each pod dead on a different fault.
func (s podScene) crash() {
	s.AwaitLog(1, "saved snapshot") // etcd would otherwise make up for a lost db from its log
	s.Scale(0)
	fixtures.LoseMetaPages(s.t, fixtures.DB(s.Members[0].Dir))
	fixtures.Remove(s.t, fixtures.DB(s.Members[1].Dir))
	segment := fixtures.LastSegment(s.t, s.Members[2].Dir)
	frames := fixtures.Frames(s.t, segment)
	fixtures.Overwrite(s.t, segment, frames[len(frames)/3].Offset+8, []byte("garbage!"))
	s.Scale(3)
	for i := range s.Members {
		s.AwaitCrash(i)
	}
}

// paste runs printed commands as the operator's shell would.
func (s podScene) paste(commands ...string) outcome {
	s.t.Helper()
	cmd := exec.Command("bash", "-ec", strings.Join(commands, "\n"))
	cmd.Env, cmd.Dir = slices.Concat(os.Environ(), s.env), s.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%q: %v\n%s", commands, err, out)
	}
	return outcome{t: s.t, args: commands, stdout: string(out)}
}

// wayOut is the one command that a diagnosis prints.
func (s podScene) wayOut(args ...string) string {
	s.t.Helper()
	o := s.expect(exitFound, append([]string{"diagnose", wholeSet, "-o", "json"}, args...)...)
	var commands []string
	for _, f := range decode[inspect.Report](o).Findings {
		commands = append(commands, f.Next...)
	}
	if commands = slices.Compact(commands); len(commands) != 1 {
		s.t.Fatalf("want one command from %s", o)
	}
	return commands[0]
}

func TestCrashLoopingStatefulSetIsBackAfterOneRestore(t *testing.T) {
	t.Parallel()
	s := newPodScene(t, fixtures.V35)
	healthy := s.ok("diagnose", wholeSet, "-o", "json").says("Starting 3 helper pods")
	same(t, "a password in the diagnosis", healthy.has(fixtures.KubePassword), false)
	s.crash()
	damaged := s.volumes()

	way := s.wayOut(quickly("--kubectl-command", "kubectl --context='my lab'")...)
	same(t, "the way out", way, "etcd-rescue restore "+wholeSet+" --manage-services --apply "+
		`--kubectl-command 'kubectl --context='\''my lab'\''' --helper-image `+fixtures.OwnImage)
	s.ok(quickly("bundle", wholeSet, "--to", "bundle.tar.gz")...)
	same(t, "the volumes after reading", s.volumes(), damaged)
	same(t, "the cluster after reading", s.State(), asFound)
	helpers, verbs := s.Seen()
	same(t, "what reading does", fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(verbs)))), "[create delete exec]")
	for _, helper := range helpers {
		spec, own := helper.Spec, helper.Spec.Containers[0]
		harmless := spec.SecurityContext.FSGroup == nil && own.VolumeMounts[0].ReadOnly && helper.Labels["app"] == "" && spec.ActiveDeadlineSeconds != nil
		alike := spec.NodeName != "" && len(spec.Tolerations) == 1 && slices.Contains(spec.SecurityContext.SupplementalGroups, 2000)
		if !harmless || !alike || strings.Contains(helper.String(), fixtures.KubePassword) {
			t.Fatalf("a helper pod that reads is %s", &helper)
		}
	}
	s.expect(exitFound, "diagnose", "bundle.tar.gz").says("db-missing-or-blank")

	s.paste(way)
	same(t, "the cluster after the restore", s.State(), asFound)
	s.Restart(1)
	s.Judge()
}

func TestStatefulSetIsReadWhateverItsLayout(t *testing.T) {
	t.Parallel()
	s := newPodScene(t, fixtures.V36)
	s.Change(func() { s.Set.Spec.Template.Spec.Containers[0].VolumeMounts[0].SubPathExpr = "members/$(POD)" })
	s.diagnose("", quickly(wholeSet+"/2")...)
	helpers, _ := s.Seen()
	same(t, "the helper pod's sub-path", helpers[0].Spec.Containers[0].VolumeMounts[0].SubPath, "members/etcd-2")

	// With no volume, the data can be read only from within.
	templates := s.Set.Spec.VolumeClaimTemplates
	s.Change(func() { s.Set.Spec.VolumeClaimTemplates = nil })
	s.ok("diagnose", wholeSet+"/1").says("from within etcd-1", "it serves")
	helpers, _ = s.Seen()
	same(t, "the helper pods", len(helpers), 0)

	// A script hides every setting, and a claim is left from a larger cluster.
	s.Scale(0)
	s.Change(func() {
		s.Set.Spec.VolumeClaimTemplates = templates
		s.Claims = append(s.Claims, core.PersistentVolumeClaim{ObjectMeta: meta.ObjectMeta{Name: "data-etcd-3"}})
		c := &s.Set.Spec.Template.Spec.Containers[0]
		c.Command, c.Args = []string{"/scripts/start.sh"}, nil
	})
	o := s.ok(quickly("restore", wholeSet, "-o", "json")...).says("data-etcd-3 is left over")
	var members []string
	for _, place := range decode[repair.Plan](o).Places {
		members = append(members, place.Name+"="+strings.Join(place.PeerURLs, ","))
	}
	same(t, "the members", strings.Join(members, ","), s.ConfigMaps["members"]["ETCD_INITIAL_CLUSTER"])
}

// A stop hook takes each member out as its pod goes, so the data knows only of the last.
func TestStatefulSetGetsBackTheMembersThatItsStopHookRemoved(t *testing.T) {
	t.Parallel()
	s := newPodScene(t, fixtures.V36)
	for leaving := 2; leaving > 0; leaving-- {
		fixtures.Retry(t, "a member to be removed", func(ctx context.Context) error {
			list, err := s.Members[0].Client().MemberList(ctx)
			for i := 0; err == nil && i < len(list.Members); i++ {
				if list.Members[i].Name == s.Members[leaving].Name {
					_, err = s.Members[0].Client().MemberRemove(ctx, list.Members[i].ID)
				}
			}
			return err
		})
		s.AwaitCrash(leaving)
		s.Scale(int32(leaving))
	}
	s.Write(0, 10)
	s.Scale(0)
	s.paste(s.wayOut(quickly()...))
	same(t, "the cluster", s.State(), asFound)
	s.Judge()

	// Bitnami's chart lists no members for a single one, and the claims of a larger release may still be there.
	s.Scale(1)
	s.Change(func() {
		etcd := &s.Set.Spec.Template.Spec.Containers[0]
		etcd.Image, etcd.EnvFrom = "localhost/bitnami/etcd:3.5", nil
	})
	s.run(quickly("inspect", wholeSet)...).says("data-etcd-1 is left over", "data-etcd-2 is left over")
}

func TestStatefulSetIsRefusedBeforeAnythingStops(t *testing.T) {
	t.Parallel()
	s := newPodScene(t, fixtures.V35)
	s.crash()
	before := s.volumes()
	restore := []string{"restore", wholeSet, "--manage-services", "--apply"}
	for _, c := range []struct {
		change func()
		args   []string
		exit   int
		says   []string
	}{
		{func() { s.Denied = []string{"create pods/exec"} }, restoreSet, exitFailed, []string{"RBAC", "create pods/exec"}},
		{func() { s.Set.Spec.Template.Spec.Containers[0].Image = fixtures.BareImage }, restore, exitFailed, []string{"has no shell", "--helper-image"}},
		{func() {}, append(restore, "--helper-image", fixtures.MissingImage), exitFailed, []string{"cannot get its image"}},
		{func() { s.Cordoned = true }, append(restore, "--wait", "1ns"), exitFailed, []string{"cannot be scheduled", "were unschedulable"}},
		{func() { s.Claims[1].OwnerReferences = []meta.OwnerReference{{Kind: "Pod"}} }, restoreSet, exitRefused, []string{"data-etcd-1 belongs to the pod"}},
		{func() { s.Claims[2].DeletionTimestamp = new(meta.Now()) }, restoreSet, exitRefused, []string{"data-etcd-2 has been deleted"}},
		{func() { s.Set.Spec.VolumeClaimTemplates = nil }, restoreSet, exitRefused, []string{"on no volume that outlasts the pod"}},
		{
			func() { s.Claims[0].Spec.AccessModes = []core.PersistentVolumeAccessMode{core.ReadWriteOncePod} },
			restoreSet, exitRefused, []string{"ReadWriteOncePod", "kubectl scale statefulset etcd --replicas=0 -n db"},
		},
		{
			func() {
				s.Set.Spec.PersistentVolumeClaimRetentionPolicy = &apps.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenScaled: "Delete"}
				s.Set.OwnerReferences = []meta.OwnerReference{{Kind: "EtcdCluster", Name: "main"}}
				s.Set.Labels = map[string]string{"argocd.argoproj.io/instance": "store", "helm.toolkit.fluxcd.io/name": "release"}
				s.Autoscaler = `{"metadata": {"name": "grow"}, "spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "etcd"}}}`
				s.Denied = []string{"patch statefulsets/scale"}
			},
			restoreSet, exitRefused,
			[]string{"would delete the claims", "EtcdCluster main", "Argo CD", "Flux", "HorizontalPodAutoscaler grow", "patch statefulsets/scale", "--operator-paused"},
		},
		{func() {}, quickly("restore", wholeSet, "--keep-originals-in", "/tmp/kept"), exitUsage, []string{"/tmp/kept is on no volume"}},
		{func() {}, []string{"repair", wholeSet}, exitUsage, []string{"stands for 3 members", wholeSet + "/2"}},
		{func() {}, []string{"inspect", wholeSet + "/7"}, exitFailed, []string{"neither a pod nor a claim of the ordinal 7"}},
		{func() {}, []string{"diagnose", "k8s://db/other"}, exitFailed, []string{"not found", "kubectl get statefulsets -n db"}},
	} {
		var set apps.StatefulSet
		var claims []core.PersistentVolumeClaim
		s.Change(func() { set, claims = *s.Set.DeepCopy(), slices.Clone(s.Claims); c.change() })
		s.expect(c.exit, c.args...).says(c.says...)
		same(t, "the cluster after "+c.says[0], s.State(), asFound)
		s.Change(func() { s.Set, s.Claims, s.Denied, s.Cordoned, s.Autoscaler = set, claims, nil, false, "" })
	}
	_, verbs := s.Seen()
	same(t, "a pod was stopped", slices.Contains(verbs, "scale") || slices.Contains(verbs, "patch"), false)
	same(t, "the volumes", s.volumes(), before)

	// By hand, the printed commands keep the claims too.
	s.Change(func() {
		s.Set.Spec.PersistentVolumeClaimRetentionPolicy = &apps.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenScaled: "Delete"}
	})
	blockers := decode[repair.Plan](s.ok(quickly("restore", wholeSet, "-o", "json")...)).Blockers
	s.paste(blockers[len(blockers)-1].Commands...)
	s.Change(func() { same(t, "the policy", s.Set.Spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, "Retain") })
	s.paste(decode[repair.Plan](s.ok(quickly("restore", wholeSet, "--apply", "-o", "json")...)).Next...)
	same(t, "the cluster", s.State(), asFound)
	s.Judge()
}

// killedAt reports false if the command has no such step.
func (s podScene) killedAt(step string, args []string) bool {
	s.t.Helper()
	o := s.with(faultVariable + "=kill " + step).run(args...)
	if !o.has(faultMark + " at kubectl:create") { // a pod that no agent has entered waits for one
		fixtures.Until(s.t, "the helper pods to end by themselves", func() bool { return !s.HelpersRun() })
	}
	return o.has(faultMark)
}

func TestKilledRestoreOfStatefulSetIsFinishedOrUndone(t *testing.T) {
	t.Parallel()
	s := newPodScene(t, fixtures.V36)
	undo := quickly("undo", wholeSet, "--manage-services", "--apply")

	same(t, "killed before the scale-down", s.killedAt("1 kubectl:scale", restoreSet), true)
	s.with(faultVariable+"=interrupt 2 kubectl:create").expect(exitInterrupted, quickly("diagnose", wholeSet)...).says("an earlier run has left")
	same(t, "the helper pods after Ctrl-C", s.State().Helpers, "")

	same(t, "killed before the first fence", s.killedAt("1 call:step", restoreSet), true)
	s.ok(undo...)
	s.ok(quickly("cleanup", wholeSet)...).says("Nothing is kept")

	same(t, "killed between two installs", s.killedAt("5 call:step", restoreSet), true)
	same(t, "the replicas", s.State().Replicas, 0)
	s.ok(undo...)
	same(t, "the cluster after undo", s.State(), asFound)
	s.Judge()

	same(t, "killed before the scale-up", s.killedAt("2 kubectl:scale", restoreSet), true)
	s.pauseAt("1 kubectl:annotate", func() { s.expect(exitRefused, undo...).says("another") }, restoreSet...).says("Started it")
	same(t, "the cluster", s.State(), asFound)
	s.Judge()
}

// The template says --initial-cluster-state=new, with which an empty data dir would take the old ID again.
func TestOnePodIsRepairedOrReplacedWhileTheOthersServe(t *testing.T) {
	t.Parallel()
	newPodScene(t, fixtures.V37).mendsOnePod()
}

func (s podScene) mendsOnePod() {
	dir := s.Members[1].Dir
	for _, fault := range []struct {
		command string
		inject  func()
	}{
		{"repair", func() { fixtures.LoseMetaPages(s.t, fixtures.DB(dir)) }},
		{"replace", func() { fixtures.Overwrite(s.t, fixtures.LastSegment(s.t, dir), 0, []byte(strings.Repeat("x", 1<<20))) }},
	} {
		s.Break(1, fault.inject)
		s.AwaitCrash(1)
		s.Write(0, 5)
		way := s.wayOut(quickly()...)
		same(s.t, "the way out", way, "etcd-rescue "+fault.command+" "+wholeSet+"/1 --manage-services --apply --helper-image "+fixtures.OwnImage)
		s.paste(way)
		s.Judge()
	}
	_, verbs := s.Seen()
	same(s.t, "it was scaled", slices.Contains(verbs, "scale"), false)
	same(s.t, "the cluster", s.State(), asFound)
}
