package redact

import (
	"regexp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// class says what becomes of one kind of text.
type class func(*Redactor, string) string

// own is for fields that only ever hold constants of this program.
func own(_ *Redactor, s string) string { return s }

// omitted is for text that a sentence does without.
func omitted(*Redactor, string) string { return "" }

// shaped keeps text that fits a pattern as a whole, and hashes any other.
func shaped(pattern string) class {
	shape := regexp.MustCompile(`^(?:` + pattern + `)$`)
	return func(r *Redactor, s string) string {
		if shape.MatchString(s) {
			return s
		}
		return r.hash(s)
	}
}

// oneOf keeps the given words, and hashes any other.
func oneOf(words ...string) class {
	return func(r *Redactor, s string) string {
		if slices.Contains(words, s) {
			return s
		}
		return r.hash(s)
	}
}

var (
	secret      = (*Redactor).hash
	keyName     = (*Redactor).keyName
	objectName  = (*Redactor).objectName
	sourceName  = (*Redactor).Source
	knownSource = (*Redactor).knownSource
	memberName  = ifVouched((*Redactor).Host)
	apiVersion  = (*Redactor).apiVersion
	hostPath    = (*Redactor).path
	fileName    = (*Redactor).fileName
	bucket      = oneOf(mvcc.Buckets...)
	version     = shaped(versionShape)
	program     = oneOf("etcd", "etcdutl", "etcdctl", "etcd-rescue", "etcd-manager", "bbolt",
		"k3s", "k3s-server", "rke2", "k0s", "kine", "sh", "bash", "milvus", "rancher")
)

var restartPolicy = oneOf("no", "always", "unless-stopped", "on-failure")

const versionShape = `v?\d{1,2}\.\d{1,3}(\.\d{1,3})?`

// classes classifies every field that can hold text. One that is missing here is left empty, and fails a test.
var classes = map[string]class{
	"source.Header.Name": sourceName, "source.Header.Kind": own, "source.Header.Dir": hostPath, "source.Header.WALDir": hostPath,
	"source.Header.Wrappers": own, "source.Header.Cut": (*Redactor).Failure, "fileio.Stat.Name": fileName,
	"source.Unreadable.File": fileName, "source.Holder.File": fileName, "source.Holder.Command": program,

	"facts.Source.V2InSnap": keyName, "facts.Source.V2InLog": keyName, "facts.Source.Unbuildable": (*Redactor).Failure,
	"service.Reason.Program": program, "service.Reason.Manifest": hostPath, "service.Reason.Unit": hostPath,
	"service.Reason.State": oneOf("active", "activating", "reloading", "deactivating", "running", "restarting"), "facts.Sibling.Path": hostPath,
	"facts.Job.ID": shaped(`\d{8}T\d{6}-[a-z2-7]{6}`), "facts.Job.Command": oneOf("repair", "restore", "snapshot restore", "replace"),
	"facts.Job.Places": sourceName, "facts.Job.Kept": hostPath,
	"facts.DB.File": fileName, "facts.DB.Checksum": own, "facts.DB.StorageVersion": version, "facts.Usage.Prefix": (*Redactor).folder,
	"facts.EntryCounts.Ops": own, "facts.Snap.Name": fileName, "facts.Snap.Damage": (*Redactor).Failure,
	"facts.BrokenSegment.File": fileName, "facts.BrokenSegment.Keys": keyName,

	"etcd.Member.Name": memberName, "etcd.Member.PeerURLs": ifVouched((*Redactor).url),
	"etcd.Member.ClientURLs": ifVouched((*Redactor).url), "etcd.Alarm.Type": own,

	"bolt.Damage.Bucket": bucket, "bolt.Damage.Kind": own,
	"mvcc.BucketSize.Name": bucket, "mvcc.BadRow.Kind": own, "mvcc.BadRecord.Bucket": bucket,
	"mvcc.Condition.Lost": bucket, "mvcc.Salvage.Guessed": bucket,
	"wal.Segment.Name": fileName, "wal.Damage.Kind": own, "wal.ConfChange.Change": own,
	"wal.EntrySummary.User": omitted, "wal.EntrySummary.AuthRequest": own, "wal.EntrySummary.AuthSubject": dropped,
	"wal.EntrySummary.MemberName": memberName, "wal.EntrySummary.URLs": ifVouched((*Redactor).url), "wal.EntrySummary.Change": own,
	"wal.EntrySummary.Alarm": own, "wal.EntrySummary.ClusterVersion": version, "wal.EntrySummary.V2Key": keyName,
	"wal.EntrySummary.V2Method": oneOf("PUT", "POST", "DELETE", "QGET", "SYNC", "GET"),
	"wal.WriteSummary.Key":      keyName, "wal.WriteSummary.End": keyName,

	"recovery.Proof.Best": sourceName, "recovery.Proof.Parts": own,
	"recovery.Repair.Source": sourceName, "recovery.Repair.Tail": own, "recovery.Repair.V2Keys": keyName,
	"verdict.Verdict.Source": sourceName, "verdict.Verdict.File": fileName, "verdict.Verdict.State": own, "verdict.Verdict.Grounds": own,
	"verdict.Verdict.Parts": own, "verdict.Verdict.Era": own,
	"verdict.KeyDiff.Key": keyName, "verdict.KeyDiff.State": own,
	"verdict.ReplicaID.Source": knownSource, "verdict.ReplicaID.File": fileName, "verdict.Standing.Source": knownSource,
	"verdict.Loss.Cause": own, "verdict.Loss.Keys": keyName, "verdict.Loss.Voters": memberName, "verdict.Loss.Buckets": bucket,
	"verdict.Loss.Ending": own, "verdict.Loss.Segment": fileName, "verdict.Loss.Quirk": own,
	"verdict.SalvageReport.MaybeDeletedKeys": keyName, "verdict.SalvageReport.WithheldKeys": keyName,
	"verdict.Assumption.Premise": own, "verdict.Assumption.Quirk": own, "verdict.Origin.Base": own,
	"verdict.Conflict.Dispute": own, "verdict.Conflict.Parts": own, "verdict.Conflict.Segment": fileName,
	"verdict.Conflict.Invariant": own, "verdict.Conflict.Detail": dropped,

	// A finished sentence has no fields left to redact.
	"verdict.Wording.Kind": own, "verdict.Wording.Text": dropped, "verdict.Assumption.Told": dropped, "verdict.Conflict.Told": dropped,
	"verdict.Choice.Told": dropped, "verdict.Origin.Told": dropped, "verdict.Note.Told": dropped, "wal.EntrySummary.Told": dropped,
	"kube.Problem.Told": dropped, "service.Reason.Told": dropped,

	"kube.BadObject.Key": keyName, "kube.Orphan.Key": keyName, "kube.Orphan.Kind": (*Redactor).kind,
	"kube.Orphan.Namespace": objectName, "kube.Orphan.Name": objectName, "kube.Orphan.UID": objectName,
	"kube.Identity.APIVersion": apiVersion, "kube.Identity.Kind": (*Redactor).kind,
	"kube.Identity.Namespace": objectName, "kube.Identity.Name": objectName,
	"kube.Problem.UID": objectName, "kube.Problem.Definition": (*Redactor).customType,
	"kube.Problem.Stored": apiVersion, "kube.Problem.Listed": apiVersion, "kube.Problem.Detail": dropped,
	"kube.Seal.Provider": oneOf("aescbc", "aesgcm", "secretbox", "kms"), "kube.Seal.Version": apiVersion, "kube.Seal.KeyName": secret,

	"kine.Facts.Complaints": (*Redactor).complaint, "kine.Facts.OtherTables": secret, "kine.Facts.Marked": keyName,
	"kine.Loss.Keys": keyName, "kine.Change.Key": keyName, "kine.Change.From": knownSource,
	"kine.Reason.Source": knownSource, "kine.Reason.Dependant": keyName,
	"kine.BadRow.Key": keyName, "kine.BadRow.Kind": own, "sqlite.Damage.Kind": own,
	"facts.Migration.Database": hostPath, "facts.Migration.DataDir": hostPath,
	"k3s.Check.Token": own, "k3s.Check.Origin": hostPath, "k3s.Check.Server": hostPath,
	"k3s.Check.Newer": own, "k3s.Check.Name": (*Redactor).Host,

	"distro.Node.Distro": own, "distro.Node.Origin": hostPath, "distro.Node.DataDir": hostPath, "distro.Node.WALDir": hostPath,
	"distro.Node.Name": (*Redactor).Host, "distro.Node.PeerURLs": (*Redactor).url, "distro.Node.ClientURLs": (*Redactor).url,
	"distro.Node.EncryptionConfig": hostPath, "distro.Node.Backups": hostPath,
	"distro.Node.Root": hostPath, "distro.Server.Config": hostPath, "distro.Server.JoinURL": (*Redactor).url,
	"distro.Node.ConfigFile": hostPath, "distro.Variable.Flag": flagName, "distro.Variable.File": hostPath,
	"distro.Pod.Namespace": (*Redactor).Host, "distro.Pod.Set": (*Redactor).Host, "distro.Pod.Container": (*Redactor).Host,
	"distro.Pod.State": own, "service.Reason.Pod": (*Redactor).Host,
	"distro.Server.TokenFile": hostPath, "distro.Server.BackupStore": secret,
	"distro.Service.Container": hostPath, "distro.Service.ContainerDir": hostPath, "service.Reason.Container": hostPath,
	"service.Reason.Policy": restartPolicy, "distro.Docker.Policy": restartPolicy, "distro.Docker.ID": shaped(`[0-9a-f]{64}`),
	"distro.Docker.Name": hostPath, "distro.Docker.DataDir": hostPath, "distro.Docker.Embedder": own, "distro.Docker.Loses": own,
	"distro.Docker.SwarmService": hostPath, "distro.Docker.Clients": hostPath, "distro.Docker.EtcdctlVariables": own, "distro.Docker.Log": hostPath,
	"distro.Daemon.Unit": own, "distro.Daemon.Socket": own, "distro.Fellow.Name": (*Redactor).Host, "distro.Fellow.DataDir": hostPath,
	"docker.Compose.Project": hostPath, "docker.Compose.Service": hostPath, "docker.Compose.Dir": hostPath,
	"docker.Compose.Files": hostPath, "docker.Compose.EnvFiles": hostPath,
	"distro.TLS.CA": hostPath, "distro.TLS.Cert": hostPath, "distro.TLS.Key": hostPath,
	"distro.Service.Manifest": hostPath, "distro.Service.Aside": hostPath, "distro.Service.Unit": hostPath,

	"bitnami.Settings.Recovery": own, "bitnami.Settings.Snapshots": hostPath,
	"bitnami.Settings.Namespace": objectName, "bitnami.Settings.StatefulSet": objectName,
	"bitnami.Volume.RecoveryList": hostPath, "bitnamifile.Join.Name": (*Redactor).Host, "bitnamifile.Join.PeerURLs": (*Redactor).url,
	"custody.Custody.Keeper": own, "custody.Wipe.Cause": own, "custody.Wipe.File": hostPath,
	"custody.Wipe.Namespace": objectName, "custody.Wipe.StatefulSet": objectName,

	"facts.Pick.Folder": sourceName, "facts.Unsound.Source": sourceName, "facts.Unsound.Status": own, "facts.Unsound.Why": (*Redactor).Failure,
	"facts.Unread.Why": (*Redactor).Failure, "facts.Hog.Prefix": (*Redactor).folder, "facts.Hog.Newest": keyName, "facts.Hog.Writers": objectName,
	"health.Status.Silence": own, "health.Status.Detail": (*Redactor).Failure, "health.Status.Etcdctl": hostPath,
	"health.Door.URL": (*Redactor).url, "health.Door.ServerName": (*Redactor).Host,

	"distro.User.Name": oneOf("etcd", "root"), "distro.User.Barred": hostPath,
	"distro.Certificates.KubeadmDir": hostPath, "distro.Certificate.Role": own, "distro.Certificate.Path": hostPath,

	"diagnose.Log.File": sourceName, "diagnose.Log.Fatal": (*Redactor).Fatal, "diagnose.Log.Name": memberName,
	"diagnose.Log.DataDir": omitted, "diagnose.Sighting.Symptom": own, "diagnose.Sighting.Line": (*Redactor).Fatal,

	"bundle.Filesystem.Type": shaped(`[a-z0-9]{2,12}(\.[a-z0-9]{2,12})?`),
}

// isChecksum classifies every field of type uint32. One that is missing here is keyed as a checksum, and fails a test.
var isChecksum = map[string]bool{
	"facts.Sample.Sum": true, "facts.Mark.Sum": true, "recovery.Proof.Parts": true, "health.Hash.Value": true,
	"sqlite.Shape.Pages": false, "sqlite.Shape.Present": false, "sqlite.Shape.Free": false, "sqlite.Damage.Page": false,
}

// isID lists the numbers that are large by nature, and come from a checksummed record. They are kept whole.
var isID = map[string]bool{"wal.EntrySummary.Lease": true, "wal.WriteSummary.Lease": true}

// pageNumber is plausible for SQLite's 32 bits: 2^27 pages make 512 GiB.
func pageNumber(n uint64) uint64 {
	if n >= 1<<27 {
		return magnitude(n)
	}
	return n
}

func ifVouched(c class) class {
	return func(r *Redactor, s string) string {
		if r.vouched[s] {
			return c(r, s)
		}
		return r.hash(s)
	}
}

// blur keeps only the magnitude of the numbers that were read out of damaged bytes.
func blur(copied any) {
	switch d := copied.(type) {
	case *wal.Damage:
		d.Label = magnitude(d.Label)
		d.Length = int64(magnitude(uint64(d.Length)))
	case *bolt.Damage:
		if d.Kind == bolt.OutOfRange {
			d.Page, d.Offset = bolt.PageID(magnitude(uint64(d.Page))), int64(magnitude(uint64(d.Offset)))
		}
	case *mvcc.BadRow:
		if d.Kind == mvcc.BadRevision {
			d.Revision = etcd.Revision(magnitude(uint64(d.Revision)))
		}
	}
}
