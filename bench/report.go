package main

import (
	"fmt"
	"slices"
	"strings"
)

type unit int

const (
	timeUnit unit = iota // seconds
	sizeUnit             // bytes
	rateUnit             // a second
	countUnit
)

// row is a line of the table. Less is better, except in a rate. 0 means not measured, except in a count.
type row struct {
	work string
	unit unit
	tarn float64
	// against names what Tarn is compared with, if anything, and other is its figure.
	against string
	other   float64
	// tarnPeak and otherPeak are the processes' peak memory in bytes.
	tarnPeak, otherPeak float64
	target              target
}

// target says what a row should show, and whether it does. Nil means that the row has none.
type target func(row) (goal string, met bool)

// speedup is how many times as fast as the other Tarn is.
func (r row) speedup() float64 {
	if r.unit == rateUnit {
		return r.tarn / r.other
	}
	return r.other / r.tarn
}

func faster(times float64) target {
	goal := fmt.Sprintf("%g× as fast", times)
	if times == 1 {
		goal = "no slower"
	}
	return func(r row) (string, bool) { return goal, r.speedup() >= times }
}

func atMost(times float64) target {
	return func(r row) (string, bool) { return fmt.Sprintf("at most %g× as long", times), r.tarn <= times*r.other }
}

func shareOf(share float64) target {
	return func(r row) (string, bool) { return fmt.Sprintf("at most %g%%", 100*share), r.tarn <= share*r.other }
}

func under(limit float64) target {
	return func(r row) (string, bool) { return "under " + r.unit.format(limit), r.tarn < limit }
}

type report struct {
	rowList      []row
	setup, notes []string
}

// add keeps a row that lacks its peer only if no other row has Tarn's figure.
func (r *report) add(rows ...row) {
	for _, next := range rows {
		if next.against != "" && next.other == 0 {
			if slices.ContainsFunc(r.rowList, func(have row) bool { return have.work == next.work }) {
				continue
			}
			next.against, next.target = "", nil
		}
		r.rowList = append(r.rowList, next)
	}
}

func (r *report) addTimes(work string, ours result, against string, theirs result, goal target) {
	r.add(row{
		work: work, unit: timeUnit, target: goal,
		tarn: ours.Seconds, tarnPeak: ours.PeakBytes,
		against: against, other: theirs.Seconds, otherPeak: theirs.PeakBytes,
	})
}

// note adds a line below the table, unless it is empty or already there.
func (r *report) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); text != "" && !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

// since returns the rows and notes that an earlier copy of the report lacks.
func (r *report) since(earlier report) *report {
	return &report{rowList: r.rowList[len(earlier.rowList):], notes: r.notes[len(earlier.notes):]}
}

func (r *report) markdown() string {
	lines := []string{
		"| Work | Tarn | Against | Its figure | Tarn is | Target | Peak memory, Tarn / other |",
		"| --- | ---: | --- | ---: | --- | --- | --- |",
	}
	for _, row := range r.rowList {
		cells := []string{row.work, row.unit.format(row.tarn), row.against, "", "", row.verdict(), row.peaks()}
		if row.against != "" {
			cells[3], cells[4] = row.unit.format(row.other), row.ratio()
		}
		lines = append(lines, "| "+strings.Join(cells, " | ")+" |")
	}
	lines = append(lines, "")
	for _, text := range slices.Concat(r.setup, r.notes) {
		lines = append(lines, "- "+text)
	}
	return strings.Join(lines, "\n") + "\n"
}

func (r row) ratio() string {
	switch {
	case r.unit == sizeUnit:
		return threeDigits(100*r.tarn/r.other) + "% of it"
	case r.speedup() >= 1:
		return threeDigits(r.speedup()) + "× as fast"
	}
	return threeDigits(1/r.speedup()) + "× as long"
}

func (r row) verdict() string {
	if r.target == nil {
		return ""
	}
	goal, met := r.target(r)
	switch {
	case r.tarn == 0:
		return goal + ": not measured"
	case met:
		return goal + ": met"
	}
	return goal + ": **missed**"
}

func (r row) peaks() string {
	switch {
	case r.tarnPeak == 0:
		return ""
	case r.otherPeak == 0:
		return formatBytes(r.tarnPeak)
	}
	return formatBytes(r.tarnPeak) + " / " + formatBytes(r.otherPeak)
}

func (u unit) format(value float64) string {
	switch {
	case u == countUnit:
		return threeDigits(value)
	case value == 0:
		return "n/a"
	case u == sizeUnit:
		return formatBytes(value)
	case u == rateUnit:
		return threeDigits(value) + "/s"
	}
	return formatSeconds(value)
}

func formatSeconds(seconds float64) string { return scaled(seconds*1e9, "ns", "µs", "ms", "s") }

func formatBytes(bytes float64) string { return scaled(bytes, "B", "kB", "MB", "GB") }

// scaled picks among units that are each a thousand times the last.
func scaled(value float64, units ...string) string {
	for len(units) > 1 && value >= 999.5 {
		value, units = value/1000, units[1:]
	}
	return threeDigits(value) + " " + units[0]
}

func threeDigits(value float64) string {
	switch {
	case value >= 99.95:
		return fmt.Sprintf("%.0f", value)
	case value >= 9.995:
		return fmt.Sprintf("%.1f", value)
	case value >= 1:
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.2g", value)
}
