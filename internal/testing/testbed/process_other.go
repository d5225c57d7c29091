//go:build !linux

package testbed

import "os/exec"

func endWithParent(*exec.Cmd) {}
