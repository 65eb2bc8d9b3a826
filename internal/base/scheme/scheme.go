// Package scheme tells the address of something on another host from a local path. Package remote reads the rest of
// an address; this part is below it because printed commands need the answer too.
package scheme

import "strings"

// SSH starts the address of a path that is reached through ssh.
const SSH = "ssh://"

// IsAddress reports whether a name is on another host. Any other name is a path, whatever it holds.
func IsAddress(name string) bool { return strings.HasPrefix(name, SSH) }
