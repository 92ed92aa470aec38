"""Online learning in several processes: collectors record episodes, and a trainer reads them."""
