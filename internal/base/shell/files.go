package shell

import "slices"

// Script is a line with redirections or pipes, as one command, so that a sudo before it covers all of it.
func Script(line string) Command { return Run("sh", "-c", line) }

// WriteLines replaces a file.
func WriteLines(file string, lines ...string) Command {
	return Script(`printf "%s\n" ` + Join(lines...) + " > " + Quote(file))
}

// Save writes what source prints, maybe on another host, to a file that only its owner can read. If nothing comes, the
// commands fail and leave the file as it was.
func Save(source Command, file string) []Command {
	fresh := file + ".new"
	save := Script("umask 077 && cat > " + Quote(fresh))
	save.Input = &source
	return []Command{save, Run("test", "-s", fresh).And("mv", fresh, file)}
}

// EmptyInto moves all that a folder holds, but for the names to keep, into another. The folder itself stays, since it
// may be a mount point.
func EmptyInto(dir, aside string, keep ...string) Command {
	find := []string{"find", "-H", dir, "-mindepth", "1", "-maxdepth", "1"}
	for _, name := range keep {
		find = append(find, "-not", "-name", name)
	}
	return Run("mkdir", "-p", "-m", "700", aside).And(slices.Concat(find, []string{"-exec", "mv", "-t", aside, "{}", "+"})...)
}
