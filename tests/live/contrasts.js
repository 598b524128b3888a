// Each text on the page with its contrast against what lies behind it, by the formula of WCAG 2.
() => {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const luminance = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, w, at) => sum + w * linear(colour[at] / 255), 0);
  const lineage = (node) => (node ? [getComputedStyle(node), ...lineage(node.parentElement)] : []);
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());

  return [...document.querySelectorAll("body :not(script, :disabled)")].filter(hasText).map((node) => {
    const styles = lineage(node);
    const behind = styles.map((style) => channels(style.backgroundColor)).find(([, , , alpha]) => alpha !== 0);
    const opacity = styles.reduce((product, style) => product * style.opacity, 1);
    const own = channels(node instanceof SVGElement ? styles[0].fill : styles[0].color);
    const seen = own.map((value, at) => opacity * value + (1 - opacity) * behind[at]);
    const [darker, lighter] = [luminance(seen), luminance(behind)].sort((a, b) => a - b);
    return [node.textContent.slice(0, 30), (lighter + 0.05) / (darker + 0.05)];
  });
}
