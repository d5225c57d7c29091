package testbed

import (
	"os/exec"
	"syscall"
)

// endWithParent leaves no server behind a test that panics or times out.
func endWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
