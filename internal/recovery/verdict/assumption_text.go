package verdict

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

func (a Assumption) String() string {
	if a.Told != "" {
		return a.Told
	}
	of := a.Of.Name()
	switch a.Premise {
	case Trusted:
		return of + " is left out, as --trust says"
	case Outvoted:
		return fmt.Sprintf("%s is wrong, since %d voters agree against it. The log does not reach back far enough to prove that",
			of, a.Count)
	case UnfinishedWrite:
		return fmt.Sprintf("the log of %s ends in %d bytes that do not decode, past both the commit and "+
			"the consistent index. They are taken for a write that was never acknowledged", a.Of.Source, a.Count)
	case DBStands:
		return fmt.Sprintf("%s is right, though replay gives something else from entry %d: %s", of, a.Index, a.Quirk)
	case NotRotten:
		return fmt.Sprintf("%s is right in %s, from revision %d, where it looks like a damaged copy of what the log writes. "+
			"--trust, or a second member, says so", of, prose.Count(a.Count, "row"), a.Revision)
	case Ancestor:
		return fmt.Sprintf("%s is from before a restore. It holds an earlier state of the same keys, and is left out", of)
	case SameLineage:
		return fmt.Sprintf("%s is an earlier state of this cluster. The log updates %s that it holds, with the same UID "+
			"or at the same revision. A copy of this cluster could have those too", of, prose.Count(a.Count, "key"))
	case OnlyLags:
		return of + " only lags behind. Its log ends before the leading one starts, so no entry shows that they are one history"
	case LaterParts:
		if a.Index != 0 {
			return fmt.Sprintf("revision %d comes from the history in %s. Keys are as they were then; users are as of revision "+
				"%d, and a lease that has ended since lives for an hour unless the log still holds its grant",
				a.Revision, of, a.Until)
		}
		return fmt.Sprintf("revision %d comes from the history in %s. Keys are as they "+
			"were then; leases, users and members are as of revision %d", a.Revision, of, a.Until)
	case DBAtItsWord:
	}
	if a.Revision == 0 {
		return fmt.Sprintf("%s is right as it is. No log or other member at hand can confirm its rows", of)
	}
	return fmt.Sprintf("%s is right in its rows before revision %d. No log or other member at hand can confirm those", of, a.Revision)
}
