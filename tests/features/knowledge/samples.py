"""Files as programs write them, made on the spot."""

import io

import docx
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE


def saved(save, **options):
    save(file := io.BytesIO(), **options)
    return file.getvalue()


def pdf(*pages, trailer=""):
    """Each page is its lines of text."""
    kids = " ".join(f"{4 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for text in pages:
        lines = "".join(f"({line})' " for line in text.splitlines())
        stream = f"BT /F 10 Tf 13 TL 50 800 Td {lines}ET"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<<{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    size = len(objects) + 1
    end = f"trailer<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{end}".encode("cp1252")


def locked_pdf():
    keys = f"/O<{'ab' * 32}>/U<{'cd' * 32}>"
    return pdf("Secret", trailer=f"/ID[<01><01>]/Encrypt<</Filter/Standard/V 1/R 2/P -4{keys}>>")


def picture(format="PNG"):
    return saved(Image.new("RGB", (60, 80), "white").save, format=format)


def word(*xml):
    """A heading, a paragraph and a table, and then these paragraphs."""
    document = docx.Document()
    document.add_heading("Feeding", 1)
    document.add_paragraph("Hens eat at dawn.")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Barley", "4 kg"
    for each in xml:
        document.element.body.insert(-1, parse_xml(f"<w:p {nsdecls('w')}>{each}</w:p>"))
    return saved(document.save)


def slides():
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Eggs"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    data = CategoryChartData()
    data.categories = ["May"]
    data.add_series("Laid", [31.5])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data).chart.has_title = False
    slide.notes_slide.notes_text_frame.text = "Pause here."
    return saved(deck.save)


def workbook():
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet("Costs")
        sheet.write("B2", "Costs of the year")
        sheet.write_row("B4", ["Item", "Day", "Price"])
        sheet.write("B5", "Straw")
        sheet.write("C5", 45352, book.add_format({"num_format": "dd/mm/yyyy"}))
        sheet.write_formula("D5", "=0.1+0.2", None, 0.1 + 0.2)
        book.add_worksheet("Empty")
    return file.getvalue()
