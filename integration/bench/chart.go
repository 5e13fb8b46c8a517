package main

import (
	"fmt"
	"html"
	"math"
)

type bar struct {
	title string
	ratio float64
}

// draw returns an SVG of the ratios, on a logarithmic scale.
func draw(bars []bar) []byte {
	const width, origin, decade, top, row = 900, 400, 110, 56, 22
	height := top + row*len(bars) + 10
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="22" text-anchor="middle" font-weight="bold">Cost in the better of upstream %s and %s, divided by Freshet's</text>
`, width, height, width/2, v037, v038)
	for power := range 5 {
		svg = fmt.Appendf(svg, `<path d="M%d %dV%d" stroke="#ccc"/><text x="%[1]d" y="%[4]d" text-anchor="middle" fill="#555">%[5]g×</text>`+"\n",
			origin+power*decade, top-4, height-8, top-10, math.Pow10(power))
	}
	for i, b := range bars {
		y := top + i*row
		length := decade * math.Log10(b.ratio)
		color := "#2a7ab0"
		if b.ratio < 1 {
			color = "#c0504d"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%.1f" y="%d" width="%.1f" height="15" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s×</text>`+"\n",
			origin-30, y+12, html.EscapeString(b.title), origin+min(length, 0), y, max(math.Abs(length), 1), color, origin+max(length, 0)+6, round(b.ratio))
	}
	return append(svg, "</svg>\n"...)
}
