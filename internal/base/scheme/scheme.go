// Package scheme tells the address of something on another host from a local path. Package remote reads the rest of
// an address; this part is below it because printed commands need the answer too.
package scheme

import "strings"

// SSH starts the address of a path that is reached through ssh.
const SSH = "ssh://"

// K8s starts the address of a StatefulSet, or of one of its members, which is reached through kubectl.
const K8s = "k8s://"

// IsSSH reports whether a name is reached through ssh.
func IsSSH(name string) bool { return strings.HasPrefix(name, SSH) }

// IsK8s reports whether a name is reached through kubectl.
func IsK8s(name string) bool { return strings.HasPrefix(name, K8s) }

// IsAddress reports whether a name is on another host. A name that is neither there nor in a bucket is a path, whatever it
// holds.
func IsAddress(name string) bool { return IsSSH(name) || IsK8s(name) }

// S3 starts the address of an object, or a folder of objects, in a bucket.
const S3 = "s3://"

// IsBucket reports whether a name is in a bucket. This machine reads those itself.
func IsBucket(name string) bool { return strings.HasPrefix(name, S3) }
