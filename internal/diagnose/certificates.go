package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// expiryNotice is how long before its end a certificate is worth a warning.
const expiryNotice = 30 * 24 * time.Hour

var certificateRules = []Rule{{
	ID: "certificate-expired", Live: true,
	Doc: "One of etcd's certificates, its CA's or the API server's for etcd has expired, or is not yet valid by the node's clock. " +
		"Connections that are open keep working, and each new one fails.",
	Logs:     []string{"certificate has expired or is not yet valid", "tls: expired certificate"},
	Fix:      "Renew it, or set the clock. The data is not affected, and a restore does not help.",
	Explains: []string{"tls-rejected", "quorum-lost"},
	Run:      invalidCertificates,
}, {
	ID: "certificate-expiring", Live: true,
	Doc: "One of those certificates expires within 30 days, and within the last third of its life.",
	Fix: "Renew it.",
	Run: func(c *Case) *Problem {
		ending := c.certificates(func(cert distro.Certificate, now time.Time) bool {
			// A short-lived one is renewed by a program, well before its last third.
			left := cert.NotAfter.Sub(now)
			return left >= 0 && left < min(expiryNotice, cert.NotAfter.Sub(cert.NotBefore)/3)
		})
		if ending == nil {
			return nil
		}
		return &Problem{
			Severity: Warning, Summary: certificateNames(ending) + " will soon expire.",
			Evidence: c.describeCertificates(ending), WayOut: c.renewal(ending),
		}
	},
}, {
	ID: "tls-rejected", Live: true,
	Doc: "To its end, the log given with `--log` shows TLS handshakes that fail over a certificate. It may be this member's, a peer's " +
		"or a client's: expired, from another CA, or for another address.",
	Logs: certificateLines,
	Fix:  "Mend the certificate that the line names. The data is not affected, and a restore does not help.",
	Run: func(c *Case) *Problem {
		if !c.Log.Shows(RejectedCertificates) {
			return nil
		}
		mend := advice.Do("Mend the certificate that the line is about, here or on the other side: its dates, its CA or its addresses. " +
			"Then start etcd, and look again with its new log.")
		p := &Problem{
			Severity: Warning, Summary: "TLS connections to or from this member keep failing over a certificate.",
			Evidence: c.Log.Quote(RejectedCertificates), Risk: "Nothing is lost.", WayOut: mend,
		}
		if c.Log.cutOffBy(RejectedCertificates) {
			p.Severity, p.WayOut = Error, advice.Prerequisite{Steps: mend}
			p.Consequences = []string{"the member reaches too few peers to have a leader"}
		}
		return p
	},
}}

// certificates lists the node's that pass a test, at the time when they were read.
func (c *Case) certificates(test func(cert distro.Certificate, now time.Time) bool) (found []distro.Certificate) {
	if c.Node == nil || c.Node.Certificates == nil {
		return nil
	}
	for _, cert := range c.Node.Certificates.Files {
		if test(cert, c.Node.Certificates.ReadAt) {
			found = append(found, cert)
		}
	}
	return found
}

func invalidCertificates(c *Case) *Problem {
	expired := c.certificates(func(cert distro.Certificate, now time.Time) bool { return now.After(cert.NotAfter) })
	early := c.certificates(func(cert distro.Certificate, now time.Time) bool { return now.Before(cert.NotBefore) })
	invalid := slices.Concat(expired, early)
	if invalid == nil {
		return nil
	}
	p := &Problem{Severity: Error, Evidence: c.describeCertificates(invalid), Risk: "Nothing is lost."}
	var way advice.Steps
	if early != nil { // a wrong clock would also be written into any new certificate
		p.Summary = certificateNames(early) + " cannot be used yet, by this node's clock, so new TLS connections fail."
		way = advice.Do("Set this node's clock. If that is right, the machine that issued the certificate was ahead, so issue it again.")
	} else {
		p.Summary, way = certificateNames(expired)+" expired, so new TLS connections fail.", c.renewal(expired)
	}
	unused := c.SingleMember() && !slices.ContainsFunc(invalid, func(cert distro.Certificate) bool { return cert.Role != distro.PeerCertificate })
	renewedAtStart := early == nil && c.Holder == nil && advice.RenewsAtStart(c.Node, expired)
	if unused || renewedAtStart {
		p.Severity, p.WayOut = Warning, way
	} else {
		p.WayOut = advice.Prerequisite{Steps: way}
	}
	return p
}

func (c *Case) renewal(certificates []distro.Certificate) advice.Steps {
	return advice.Renewal{Source: c.Source, Certificates: certificates}.Spell()
}

func certificateNames(certificates []distro.Certificate) string {
	roles := slices.Compact(slices.Sorted(slices.Values(xslices.Map(certificates, func(c distro.Certificate) string { return string(c.Role) }))))
	if len(certificates) == 1 {
		return "The " + roles[0] + " certificate"
	}
	return "The " + prose.List(roles, 4) + " certificates"
}

func (c *Case) describeCertificates(certificates []distro.Certificate) []string {
	utc := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	lines := xslices.Map(certificates, func(cert distro.Certificate) string {
		return fmt.Sprintf("%s is valid from %s to %s", cert.Path, utc(cert.NotBefore), utc(cert.NotAfter))
	})
	return append(lines, "the node's clock said "+utc(c.Node.Certificates.ReadAt))
}
