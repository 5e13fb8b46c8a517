package main

import (
	"errors"
	"image/color"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var (
	titles = map[string]string{
		kubernetesProgram: "Deployment, replica set and endpoint slice controllers",
		reconcilerProgram: "A controller-runtime reconciler",
	}
	clientGoColor = color.RGBA{R: 0xd5, G: 0x5e, A: 0xff}
	freshetColor  = color.RGBA{G: 0x72, B: 0xb2, A: 0xff}
)

// drawPlot writes a PNG of each program's memory over time.
func drawPlot(path string, r round) error {
	var panels []*plot.Plot
	var top float64
	for _, program := range []string{reconcilerProgram, kubernetesProgram} {
		p := plot.New()
		p.Title.Text, p.X.Label.Text, p.Y.Label.Text = titles[program], "Seconds since the start", "MB"
		err := errors.Join(addLines(p, "client-go", clientGoColor, r.stock[program]), addLines(p, "Freshet", freshetColor, r.packed[program]))
		if err != nil {
			return err
		}
		top = max(top, p.Y.Max)
		panels = append(panels, p)
	}

	image := vgimg.NewWith(vgimg.UseWH(10*vg.Inch, 4*vg.Inch), vgimg.UseDPI(120))
	margin := 3 * vg.Millimeter
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 2 * margin, PadTop: margin, PadBottom: margin, PadLeft: margin, PadRight: margin}
	for i, p := range panels {
		// The legend stands above the lines.
		p.X.Min, p.Y.Min, p.Y.Max, p.Legend.Top = 0, 0, 1.4*top, true
		p.Legend.Padding = vg.Points(3)
		p.Draw(tiles.At(draw.New(image), i, 0))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}

func addLines(p *plot.Plot, layer string, c color.Color, r result) error {
	rss, rssErr := plotter.NewLine(points(r.rss))
	live, liveErr := plotter.NewLine(points(r.live))
	if err := errors.Join(rssErr, liveErr); err != nil {
		return err
	}
	rss.Color, rss.Width = c, vg.Points(2)
	live.Color, live.Dashes, live.StepStyle = c, []vg.Length{vg.Points(4), vg.Points(2)}, plotter.PostStep
	p.Add(rss, live)
	p.Legend.Add(layer+": RSS", rss)
	p.Legend.Add(layer+": live heap", live)
	return nil
}

func points(samples []sample) (all plotter.XYs) {
	for _, s := range samples {
		all = append(all, plotter.XY{X: s.at.Seconds(), Y: float64(s.bytes) / 1e6})
	}
	return all
}
