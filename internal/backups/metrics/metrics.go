// Package metrics writes a listing of backups for Prometheus.
package metrics

import (
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// Write writes the text format. No series is named for one backup, since each would live only until the next rotation.
func Write(w io.Writer, l *backups.Listing, healthy bool, checked time.Time) error {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		opts := prometheus.GaugeOpts{Namespace: "etcd_rescue", Name: name, Help: help, ConstLabels: prometheus.Labels{"source": prose.Safe(l.Name)}}
		g := prometheus.NewGaugeVec(opts, labels)
		registry.MustRegister(g)
		return g
	}
	flag := func(name, help string, set bool) {
		if g := gauge(name, help).WithLabelValues(); set {
			g.Set(1)
		}
	}
	flag("backups_healthy", "1 if the check found no warning and no error.", healthy)
	gauge("backups_checked_timestamp_seconds", "When the backups were checked.").WithLabelValues().Set(float64(checked.Unix()))

	byStatus := gauge("backups", "How many backups have each status.", "status")
	for _, status := range backups.Statuses {
		byStatus.WithLabelValues(string(status))
	}
	shrank := gauge("backups_shrank", "How many backups have suddenly lost a quarter or more of the keys.").WithLabelValues()
	for _, b := range l.Backups {
		if byStatus.WithLabelValues(string(b.Status)).Inc(); b.Larger != nil {
			shrank.Inc()
		}
	}
	flag("backups_newest_sound", "1 if the newest backup is the one to use.", l.Best != nil && l.Backups[len(l.Backups)-1].Backup == l.Best)

	// With no sound backup these are 0 and not absent, so that an alert on the age or the keys still fires.
	best, seconds := &backups.Backup{}, int64(0)
	if l.Best != nil {
		at, _ := l.Best.Time()
		best, seconds = l.Best, at.Unix()
	}
	gauge("backup_timestamp_seconds", "When the backup to use was taken.").WithLabelValues().Set(float64(seconds))
	gauge("backup_revision", "The revision of the backup to use.").WithLabelValues().Set(float64(best.Revision))
	gauge("backup_keys", "The live keys in the backup to use.").WithLabelValues().Set(float64(best.Keys))
	gauge("backup_size_bytes", "The size of the file of the backup to use.").WithLabelValues().Set(float64(best.Size))

	families, err := registry.Gather()
	for _, family := range families {
		if err == nil {
			_, err = expfmt.MetricFamilyToText(w, family)
		}
	}
	return err
}
