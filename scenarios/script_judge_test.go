package scenarios

import (
	"strings"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// This file has the script commands that use real etcd and real SQLite.

// judge DATA_DIR [ETCD_FLAG...]
func (s *script) judge(args []string) {
	fixtures.Judge(s.t, s.incident.Judging(), s.ts.MkAbs(args[0]), s.incident.Acknowledged, args[1:]...)
}

// cannot-start DATA_DIR
func (s *script) cannotStart(args []string) {
	for _, version := range fixtures.Current {
		if fate := fixtures.Try(s.t, version, s.ts.MkAbs(args[0])); fate.Starts {
			s.t.Fatalf("etcd %s %s", version, fate)
		}
	}
}

// etcd VERB ARG...
func (s *script) etcd(args []string) {
	verb, args := args[0], args[1:]
	switch verb {
	case "new": // VERSION DATA_DIR...
		s.needs(2, args)
		s.layOut(fixtures.On(s.t, pinned(args[0]), xslices.Map(args[1:], s.ts.MkAbs)))
	case "recorded":
		s.layOut(s.incident.Cluster())
	case "start":
		s.cluster.Start()
	case "stop":
		s.cluster.Stop()
	case "kill":
		s.cluster.Kill()
	case "write": // COUNT
		s.needs(1, args)
		s.cluster.Write(s.number(args[0]))
	case "put": // KEY VALUE
		s.needs(2, args)
		fixtures.Must(s.t, s.cluster.Ledger.Put(s.t.Context(), s.cluster.Client(), args[0], args[1], 0))
	case "add-role": // NAME
		s.needs(1, args)
		_, err := s.cluster.Client().RoleAdd(s.t.Context(), args[0])
		fixtures.Must(s.t, err)
	case "backup": // FILE
		s.needs(1, args)
		fixtures.CopyTo(s.t, s.cluster.Backup(), s.ts.MkAbs(args[0]))
	case "restore": // FILE DATA_DIR
		s.needs(2, args)
		etcdutl(s.t, "snapshot", "restore", s.ts.MkAbs(args[0]), "--data-dir", s.ts.MkAbs(args[1]))
	case "judge":
		s.cluster.Judge(s.acknowledged())
	default:
		s.t.Fatalf("etcd has no verb %q", verb)
	}
}

func (s *script) layOut(c *fixtures.Cluster) {
	s.cluster, c.Ledger = c, workload.New(5)
	s.ts.Defer(c.Kill) // before the script's folder is removed
	s.ts.Setenv("INITIAL_CLUSTER", c.InitialCluster())
	s.ts.Setenv("PEER_URL", c.Members[0].PeerURL)
}

// acknowledged is the incident's record if the script has one, and otherwise what the script has written.
func (s *script) acknowledged() workload.Keys {
	if s.incident != nil {
		return s.incident.Acknowledged
	}
	return s.cluster.Ledger.Keys
}

// pinned turns "3.6" into the pinned patch of that release, and leaves a full version as it is.
func pinned(version string) string {
	for _, patch := range fixtures.Current {
		if strings.HasPrefix(patch, version+".") {
			return patch
		}
	}
	return version
}

// kine VERB DATABASE ARG...
func (s *script) kine(args []string) {
	verb, path, args := args[0], s.ts.MkAbs(args[1]), args[2:]
	switch verb {
	case "copy": // TO
		s.needs(1, args)
		s.copy([]string{path, args[0]})
		s.copy([]string{path + "-wal", args[0] + "-wal"})
	case "sql": // STATEMENT...
		s.needs(1, args)
		fixtures.SQL(s.t, path, args...)
	case "query": // VARIABLE QUERY
		s.needs(2, args)
		s.ts.Setenv(args[0], fixtures.Query[string](s.t, path, args[1])[0])
	case "delete": // PATTERN
		s.needs(1, args)
		fixtures.SQL(s.t, path, deleteRows(args[0]))
	case "compact":
		fixtures.SQL(s.t, path, compactRows)
	case "expect": // COUNT
		s.needs(1, args)
		s.kineKeys = fixtures.LiveInSQL(s.t, path)
		same(s.t, "the number of live keys", len(s.kineKeys), s.number(args[0]))
	case "holds": // RENEWED_KEY...
		sameKeys(s.t, fixtures.LiveInSQL(s.t, path), s.kineKeys, args...)
	default:
		s.t.Fatalf("kine has no verb %q", verb)
	}
}
