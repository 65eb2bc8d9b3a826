package bucket

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Settings say how to reach a server. The zero value is anonymous access to Amazon's.
type Settings struct {
	// Endpoint is a URL, or HOST[:PORT] for https.
	Endpoint string
	Region   string
	Keys     Keys
	// CA holds the PEM certificates that are trusted besides the system's.
	CA         string
	SkipVerify bool
	// Proxy is a URL, NoProxy, or empty for the one in the environment.
	Proxy      string
	Addressing Addressing
}

// NoProxy turns off the environment's proxy.
const NoProxy = "none"

// Keys sign requests. They are only ever fixed values: nothing here asks a metadata address, or any other service, for them.
type Keys struct {
	ID, Secret, SessionToken string
	// Origin says where they were found, for errors.
	Origin string
}

// Addressing says where a request has the bucket's name.
type Addressing string

// The choices. By default it is in the host name for Amazon's, Google's and Alibaba's servers, and otherwise in the path.
const (
	InPath Addressing = "path"
	InHost Addressing = "virtual"
)

// Or fills in what the settings leave open.
func (s Settings) Or(other Settings) Settings {
	return Settings{
		Endpoint: cmp.Or(s.Endpoint, other.Endpoint), Region: cmp.Or(s.Region, other.Region), Keys: cmp.Or(s.Keys, other.Keys),
		CA: cmp.Or(s.CA, other.CA), SkipVerify: s.SkipVerify || s.CA == "" && other.SkipVerify,
		Proxy: cmp.Or(s.Proxy, other.Proxy), Addressing: cmp.Or(s.Addressing, other.Addressing),
	}
}

const (
	amazon   = "https://s3.amazonaws.com"
	giveKeys = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile in AWS_PROFILE."
)

// ParseEndpoint reads a server's URL. Its errors do not repeat the text, which may hold a secret.
func ParseEndpoint(text string) (*url.URL, error) {
	const form = "the form is https://HOST[:PORT]"
	text = cmp.Or(strings.TrimSpace(text), amazon)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return nil, errs.Usagef("the S3 endpoint takes no keys, since printed commands repeat it; %s", form).Because(giveKeys)
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errs.Usagef("the S3 endpoint is not an http or https URL; %s", form)
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return nil, errs.Usagef("the S3 endpoint has more than a host and a port; %s", form).
			Because("The bucket and the folder go in the source, as s3://BUCKET/PREFIX.")
	case isMetadataHost(u.Hostname()):
		return nil, errs.Usagef("the S3 endpoint %s is %w", u.Host, errMetadata)
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}
