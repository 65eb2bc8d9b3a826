//go:build all

package main

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllHealthyOldVersions(t *testing.T) {
	t.Parallel()
	for _, version := range []string{fixtures.V32, fixtures.V33, fixtures.V34} {
		t.Run(version, func(t *testing.T) { checkHealthy(t, version) })
	}
}

func TestAllDBMissingOnItsOwnEtcd(t *testing.T) { dbMissing.check(t, "") }

func TestAllFreshStaleDBOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V32, fixtures.V33, fixtures.V34}, checkFreshStaleDB)
}

func TestAllFreshAuthOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V34}, checkFreshAuth)
}
