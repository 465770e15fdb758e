# Prints one row of the table. The input is every sample: a measurement, a tab, and its figure.

function in_unit(figure) {
	if (unit ~ /^GB\/s:/)
		return substr(unit, 6) / figure / 1000
	return unit == "M/s" ? 1 / figure : figure + 0
}

# Keeps the samples of one side in ascending order.
function insert(side, figure,    i) {
	if (figure == "failed") {
		failed[side] = 1
		return
	}
	figure = in_unit(figure)
	for (i = ++count[side]; i > 1 && sorted[side, i - 1] > figure; i--)
		sorted[side, i] = sorted[side, i - 1]
	sorted[side, i] = figure
}

function median(side,    n) {
	n = count[side]
	return (sorted[side, int((n + 1) / 2)] + sorted[side, int(n / 2) + 1]) / 2
}

function rounded(value) {
	return sprintf(value >= 100 ? "%.0f" : "%#.3g", value)
}

function cell(side,    text) {
	if (side in failed)
		return "failed"
	text = rounded(median(side)) " " (unit ~ /^GB\/s:/ ? "GB/s" : unit)
	if (count[side] > 1)
		text = text " (" rounded(sorted[side, 1]) "-" rounded(sorted[side, count[side]]) ")"
	return text
}

function meets(value,    part) {
	split(goal, part, " ")
	if (part[1] == ">=")
		return value >= part[2] + 0
	return part[1] == "<=" ? value <= part[2] + 0 : value < part[2] + 0
}

$1 == ours { insert("ours", $2) }
$1 == reference { insert("reference", $2) }

END {
	complete = !("ours" in failed) && !("reference" in failed)
	if (complete)
		value = median("ours") / (reference == "" ? 1 : median("reference"))
	printf "| %s | %s | %s | %s | %s | %s | %s |\n", name, cell("ours"), reference_name,
		(reference == "" ? "" : cell("reference")),
		(reference == "" || !complete ? "" : sprintf("%.2fx", value)),
		(goal == "" ? "report" : goal (reference == "" ? "" : "x")),
		(goal == "" ? "" : complete && meets(value) ? "yes" : "**no**")
}
