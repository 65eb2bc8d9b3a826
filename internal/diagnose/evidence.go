package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

func indexOrUnknown(known bool, index etcd.Index) string {
	if !known {
		return "unreadable"
	}
	return fmt.Sprint(index)
}

// some returns the first few lines, and says how many more there are.
func some(lines []string) []string {
	const limit = 5
	if len(lines) > limit+1 {
		return firstOf(len(lines), lines[:limit])
	}
	return lines
}

// firstOf ends the first lines of a list with how many are left out.
func firstOf(total int, lines []string) []string {
	if total > len(lines) {
		return append(slices.Clip(lines), fmt.Sprintf("and %d more", total-len(lines)))
	}
	return lines
}
